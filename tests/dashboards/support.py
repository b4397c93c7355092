import json
import shutil
import subprocess

import pandas as pd
import pytest
from typer.testing import CliRunner

from search.cli import app

HOSTILE = "</script><img src=x onerror=alert(1)><a href='x'>[a](b)|$\\end{_%&#\x1b[2Jé"


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not on PATH")


def command(*arguments):
    """Runs the command in this process, and returns its standard output."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def plotted(folder, *arguments):
    """The data that `search plot` writes beside a figure."""
    command("plot", *arguments, "-o", folder / "figure.svg")
    return pd.read_csv(folder / "figure.csv")


def open_report(page, run, folder):
    command("report", run.folder, "-o", folder / "report.html")
    page.goto((folder / "report.html").as_uri())


def column(page, section, number):
    """The first line of each cell in a column of the section's table."""
    cells = page.locator(f"#{section} tbody td:nth-child({number})").all_inner_texts()
    return [text.split("\n")[0] for text in cells]


def typed(line):
    """Runs a command as a shell would split it."""
    done = subprocess.run(["sh", "-c", f"printf '%s\\0' {line}"], capture_output=True, check=True)
    program, *arguments = done.stdout.decode().split("\0")[:-1]
    assert program == "search"
    return command(*arguments)


GRID = ["search.strategy=grid", "search.examples=64", "search.confirm=64", "search.finalists=9"]

ENTRIES = {
    name: {"sampler": "fast_dllm", "block_size": size, "threshold": [0.2, 0.55, 0.9]}
    for name, size in [("quick", 4), ("slow", 64)]
}

EACH = [*GRID, f"samplers={json.dumps(ENTRIES)}", "search.frontiers=each"]
