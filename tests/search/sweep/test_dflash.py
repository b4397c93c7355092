"""A sweep on a causal model, through the command, Ray and SQLite."""

import json
import shutil
from statistics import fmean

import pandas as pd
import pytest
from typer.testing import CliRunner

import search
from runners import InputError
from runners.samplers.dflash import BUILTIN_DRAFTER
from search.cli import app
from search.replay.recorded import table_of
from search.space.load import load_space
from search.space.preparing import prepare_sweep
from tests.support import run_search


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dflash")
    copy = shutil.copytree(BUILTIN_DRAFTER, folder / "drafter")
    overrides = [
        *("search.examples=4", "search.confirm=4", "workers.ray=false"),
        *("samplers.dflash.block_size=[2, 8]", f"samplers.dflash.drafter=[builtin, {copy}]"),
        "samplers.dflash.stop_token_ids=[296, 298]",
    ]
    run_search("launch", "dflash", *(f"--set={o}" for o in overrides), "--out", folder / "run")
    return search.load_run(folder / "run")


def plot(folder, *arguments):
    output = folder / "figure.svg"
    done = CliRunner().invoke(app, ["plot", *map(str, arguments), "-o", str(output)])
    if done.exception:
        raise done.exception
    return pd.read_csv(output.with_suffix(".csv"))


def test_every_setting_writes_the_baselines_text_in_fewer_passes(run):
    decodes = run.decodes()
    assert decodes.groupby("example")["output"].nunique().eq(1).all()
    passes = decodes.groupby("sampler")["forward_passes"].mean()
    assert passes["dflash"] < passes["autoregressive"] / 2
    assert run.trials()["same_as"].notna().sum() == 2  # the copy is the same drafter


def test_the_metrics_follow_from_the_stored_lengths(run):
    decodes = run.decodes()
    lengths = decodes["acceptance_lengths"].map(json.loads)
    assert (lengths.map(len) + 1).equals(decodes["forward_passes"])
    assert (decodes["draft_seconds"] + decodes["verify_seconds"] < decodes["seconds"]).all()
    searched = lengths.map(fmean)[decodes["split"] == "search"].groupby(decodes["trial"]).mean()
    assert list(run.trials()["acceptance_length"]) == pytest.approx(list(searched))
    baseline = run.results().iloc[-1]
    assert (baseline["acceptance_length"], baseline["draft_seconds"]) == (1, 0)
    assert len(table_of(decodes).domain.points) == 5  # none of them passes for a parameter


def test_acceptance_by_position_adds_up_to_the_tokens_of_a_pass(run, tmp_path):
    drawn = plot(tmp_path, run.folder, "--kind", "acceptance").groupby("trial")["accepted"].sum()
    totals = run.decodes().query("split == 'search'").groupby("trial")
    passes = totals["forward_passes"].sum() - totals.size()
    assert list(drawn) == pytest.approx(list(totals["tokens"].sum() / passes))


def test_figures_follow_the_objectives_and_agree_with_the_table(run, tmp_path):
    data = pd.read_csv(run.folder / "pareto.csv")
    assert list(data.loc[data["on_frontier"], "trial"]) == list(run.pareto()["trial"])
    assert "accuracy" not in data
    for kind in ("sensitivity", "importance"):
        drawn = set(plot(tmp_path, run.folder, "--kind", kind)["metric"])
        assert drawn == {"acceptance_length", "tokens_per_second"}
    assert "accuracy" not in plot(tmp_path, run.folder, "--kind", "parallel")
    page = (run.folder / "report.html").read_text()
    assert "Acceptance length against tokens per second" in page and "Accuracy (%)" not in page
    assert "--kind acceptance" in page and "The built-in model is a toy" in page


def test_it_shares_a_figure_with_a_diffusion_run(run, finished_run, tmp_path):
    data = plot(tmp_path, run.folder, finished_run.folder)
    assert {"dflash", "autoregressive", "scan"} <= set(data["sampler"])
    assert "acceptance_length" not in search.load_run(finished_run.folder).results()
    with pytest.raises(InputError, match="needs the length accepted at each pass"):
        plot(tmp_path, finished_run.folder, "--kind", "acceptance")


@pytest.mark.parametrize(
    ("given", "choices"), [("[]", ["[]"]), ("[5, 2]", ["[2, 5]"]), ("[[], [2]]", ["[]", "[2]"])]
)
def test_a_flat_list_of_stop_tokens_is_one_value(given, choices):
    (entry,) = load_space("dflash", [f"samplers.dflash.stop_token_ids={given}"]).samplers
    given = entry.describe()["stop_token_ids"]
    assert (given if isinstance(given, list) else [given]) == choices


@pytest.mark.parametrize(
    ("space", "override", "message"),
    [
        ("dflash", "samplers.dflash.stop_token_ids=[a]", "should be a list of token ids"),
        ("dflash", "samplers.dflash.stop_token_ids=[299]", "outside the vocabulary"),
        ("prefix_scan_arithmetic", "model=builtin_causal", "is causal"),
        ("prefix_scan_arithmetic", "objectives=acceptance_length", "only on a causal model"),
    ],
)
def test_what_cannot_run_is_refused_before_the_sweep(space, override, message):
    with pytest.raises(InputError, match=message):
        prepare_sweep(load_space(space, [override]))
