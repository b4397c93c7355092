"""Every table goes into a one-column article as it comes, and loses no row there."""

import json
import re
import subprocess

import pytest

from dashboards.tables.display import Cell, Table
from dashboards.tables.latex import latex_table
from tests.dashboards.planted import plant_run
from tests.dashboards.support import EACH, command, needs

pytestmark = [needs("pdflatex"), needs("pdftotext")]
ENTRIES = {
    f"m{letter}": {"sampler": "fast_dllm", "block_size": size, "threshold": thresholds}
    for number, letter in enumerate("ABCDEFGHIJKLM")
    for size in [4 * 2 ** (number % 4)]
    for thresholds in [[round(low + number / 200, 3) for low in (0.2, 0.5, 0.7, 0.9)]]
}


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    """It has 13 methods, and 52 finalists."""
    sizes = ["search.examples=4", "search.confirm=16", "constraints.forward_passes.min=8"]
    overrides = [*EACH, f"samplers={json.dumps(ENTRIES)}", *sizes]
    return plant_run(tmp_path_factory.mktemp("many"), overrides, trials=52, finalists=52)


def printed(folder, *tables, options=""):
    """Compile an article, and return the lines that lie within the margins of its pages."""
    start = rf"\documentclass[{options}]{{article}}\usepackage{{booktabs}}\begin{{document}}"
    (folder / "paper.tex").write_text("\n".join([start, *tables, r"\end{document}"]))
    arguments = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    done = subprocess.run(arguments, cwd=folder, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout
    assert not re.search("Overfull|Float too large", done.stdout), done.stdout
    arguments = ["pdftotext", "-layout", "paper.pdf", "-"]
    return subprocess.run(arguments, cwd=folder, capture_output=True, text=True).stdout


def latex(*arguments):
    return command(*arguments, "--format", "latex")


def test_every_finalist_is_on_a_page_and_so_are_its_settings(many, tmp_path):
    text = printed(tmp_path, latex("pareto", many.folder, "--all"), options="12pt")
    numbers, settings = text.split("Table 2:")
    finalists = many.results().query("role == 'finalist'").to_dict("records")
    assert len(finalists) == 52 and "Table 1 (continued)" in numbers
    for row in finalists:
        name = f"{row['label']} #{row['trial']}"
        mark = r"( ?\u2020)?" if row["feasible"] else r" ?\u2021"
        assert re.search(rf"{name}{mark} +{row['accuracy']:.1%}", numbers), name
        assert re.search(rf"{name} +threshold {row['threshold']}\n", settings), name
    assert "Breaks a constraint: forward passes at least 8." in " ".join(numbers.split())


def test_every_method_is_on_a_page_under_a_short_caption(many, tmp_path):
    table = latex("table", many.folder)
    numbers, settings = printed(tmp_path, table).split("Table 2:")
    for row in many.table().query("role == 'entry'").to_dict("records"):
        assert re.search(rf"{row['label']}\W+{row['accuracy']:.1%}", numbers)
        assert re.search(rf"{row['label']} .*{row['settings'].split()[-1]}\n", settings)
    assert all(label in numbers for label in ENTRIES)
    assert max(map(len, re.findall(r"\\caption.*", table))) < 250


def test_comparisons_ablations_and_odd_names_fit(many, planted, hostile, tmp_path):
    overrides = ["search.strategy=grid", "search.confirm=0"]
    ablation = plant_run(tmp_path / "ablation", overrides, space="ablation_remasking")
    tables = [
        latex("compare", many.folder, "mA", "mB", "--at-accuracy", 0.5),
        latex("compare", many.folder, planted.folder),
        latex("table", ablation.folder),
        latex("pareto", hostile.folder, "--all"),
        latex("table", hostile.folder),
    ]
    text = printed(tmp_path, *tables)
    assert "mA against mB" in text and "Ablation of remasking" in text


def test_a_table_too_wide_and_too_long_for_any_page_keeps_every_cell(tmp_path):
    rows = [
        [Cell(f"block {row // 13}"), Cell(f"row{row} with a long name")]
        + [Cell(f"{row}.{column:02}", "[-100.0, +100.0]", bold=True) for column in range(20)]
        for row in range(260)
    ]
    groups = ["", "", *(f"A task with a long name {column // 4}" for column in range(20))]
    titles = ["Block", "Method", *["Seconds per example"] * 20]
    table = Table("Wide", titles, rows, "A caption " * 40, "A note.", 2, groups, "all.")
    found = re.findall(r"\b\d+\.\d\d\b", printed(tmp_path, latex_table(table)))
    assert sorted(found) == sorted(cell.text for row in rows for cell in row[2:])
