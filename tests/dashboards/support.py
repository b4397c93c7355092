import shutil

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
