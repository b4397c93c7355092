"""No command replaces a file that the user did not name, or writes another format than named."""

import shutil

import pandas as pd
import pytest

from runners import InputError
from search.cluster.transfer import pack, unpack
from search.results.report import write_outputs
from tests.dashboards.planted import plant_run
from tests.dashboards.support import command

MINE = "my,own\n1,2\n"
OUTPUTS = ["report.html", "pareto.pdf", "pareto.csv"]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files") / "run"
    write_outputs(plant_run(folder, ["samplers.scan={threshold: [0.5, 0.9]}"]).folder)
    return folder


@pytest.fixture
def run(written, tmp_path):
    from search import load_run

    return load_run(shutil.copytree(written, tmp_path / "run"))


def names(folder):
    return {path.name for path in folder.iterdir() if path.suffix in (".csv", ".pdf", ".html")}


def test_a_figures_data_replaces_only_our_own_unchanged_file(run, tmp_path, caplog):
    (data := tmp_path / "x.csv").write_text(MINE)
    for kind in ("pareto", "progress"):
        command("plot", run.folder, "--kind", kind, "-o", tmp_path / "x.html")
    assert data.read_text() == MINE and "x.csv is not ours" in caplog.text
    assert "hypervolume" in pd.read_csv(tmp_path / "x.dllm-search.csv")
    assert names(tmp_path) == {"x.html", "x.csv", "x.dllm-search.csv"}

    data.unlink()
    command("plot", run.folder, "-o", tmp_path / "x.html")
    data.write_text(edited := data.read_text().replace("Confirmed", "Ours"))
    shutil.copy(tmp_path / "x.dllm-search.csv", tmp_path / "copy.csv")
    command("export", run.folder, "-o", tmp_path / "trials.csv")
    (tmp_path / "link.csv").symlink_to(tmp_path / "nowhere")
    for stem in ("x", "copy", "trials", "link"):
        command("plot", run.folder, "-o", tmp_path / f"{stem}.html")
        assert "on_frontier" in pd.read_csv(tmp_path / f"{stem}.dllm-search.csv")
    assert data.read_text() == edited and not (tmp_path / "nowhere").exists()


def test_default_names_pass_over_a_users_files(run):
    for name in [*OUTPUTS, "progress.pdf"]:
        (run.folder / name).write_text(MINE)
    write_outputs(run.folder)
    command("report", run.folder)
    command("plot", run.folder, "--kind", "progress")
    ours = {
        name.replace(".", ".dllm-search.") for name in [*OUTPUTS, "progress.pdf", "progress.csv"]
    }
    assert names(run.folder) == {*OUTPUTS, "progress.pdf", *ours}
    assert {(run.folder / name).read_text() for name in [*OUTPUTS, "progress.pdf"]} == {MINE}


def test_a_probe_keeps_the_files_of_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "influence.pdf").write_text(MINE)
    command("probe", "--examples", 1, "--set", "task.gen_length=8")
    assert (tmp_path / "influence.pdf").read_text() == MINE
    assert (tmp_path / "influence.dllm-search.pdf").read_bytes().startswith(b"%PDF")


def test_a_fetch_replaces_only_our_report(run, tmp_path):
    (copy := tmp_path / "copy").mkdir()
    (copy / "report.html").write_text(MINE)
    for _ in range(2):
        unpack(pack(run.folder), copy)
    assert (copy / "report.html").read_text() == MINE
    assert names(copy) == {"report.html", "report.dllm-search.html", "pareto.pdf"}


@pytest.mark.parametrize(
    ("verb", "name"),
    [
        ("report", "report.pdf"),
        ("table", "table.PDF"),
        ("table", "table.yaml"),
        ("pareto", "frontier.html"),
        ("diff", "diff.tex"),
        ("export", "trials.xlsx"),
        ("export", "trials.tsv.gz"),
    ],
)
def test_an_ending_that_promises_another_format_is_refused(written, tmp_path, verb, name):
    with pytest.raises(InputError, match=r"asks for .*, but this command writes"):
        command(verb, written, "-o", tmp_path / name)
    assert not list(tmp_path.iterdir())
