"""Sweeps whose axes are pieces, and whose other parameters count only under some of them."""

import json

import numpy as np
import pandas as pd
import pytest

import search
from dashboards.figures.importance import variance_shares
from dashboards.figures.levels import factors
from dashboards.tables.display import describe_settings
from search.results.view import view_of
from search.space.load import load_space
from search.strategies.geometry import Geometry

PIECES = {
    "rule": ["threshold", "entropy_bound", "wino"],
    "cache": ["none", "dkv_cache"],
    "threshold": [0.5, 0.9],
    "gamma": [0.5, 2],
    "refresh_interval": [3, 8],
    "block_size": 16,
}
VOID = {"fast_dllm": {"factor": 1.0, "threshold": [0.5, 0.7, 0.9]}}


def write(folder, samplers, **search):
    space = {
        "model": "builtin",
        "task": {"name": "arithmetic", "gen_length": 16},
        "samplers": samplers,
        "search": {"strategy": "grid", "examples": 2, "confirm": 0} | search,
        "workers": {"ray": False},
    }
    (folder / "space.yaml").write_text(json.dumps(space))
    return folder / "space.yaml"


def test_a_grid_has_each_setting_once_and_counts_what_cannot_run(tmp_path):
    space = write(tmp_path, {"unmask": PIECES})
    domain = load_space(space).domain()
    assert len(domain.points) == len(domain.distinct) == 2 * 3 + 2 * 3 + 2
    assert list(domain.left_out.values()) == [4]

    run = search.launch(space, out=tmp_path / "run")
    trials, view = run.trials(), view_of(run.folder)
    assert trials.gamma.notna().equals(trials.rule == "entropy_bound")
    assert trials["extra.revoked"].notna().equals(trials.rule == "wino")
    levels = {factor.parameter: factor.levels for factor in factors(view)}
    assert [len(levels[name]) for name in ("rule", "gamma", "refresh_interval")] == [14, 6, 8]
    first = view.trials.iloc[0].to_dict()
    assert describe_settings(view, first) == "rule=threshold, cache=none, threshold=0.5"
    assert search.launch(space, out=tmp_path / "run").decodes().equals(run.decodes())


@pytest.mark.parametrize("strategy", ["auto", "tpe", "random"])
def test_every_strategy_searches_and_resumes_over_pieces(tmp_path, strategy):
    pieces = PIECES | {"gamma": {"low": 0.1, "high": 3}}
    first = search.launch(
        write(tmp_path, {"unmask": pieces}, strategy=strategy, trials=6), out=tmp_path / "run"
    ).trials()
    more = search.launch(
        write(tmp_path, {"unmask": pieces}, strategy=strategy, trials=9), out=tmp_path / "run"
    ).trials()
    assert len(more) == 9
    assert more.error.isna().all()
    assert list(more.forward_passes[:6]) == list(first.forward_passes)


def test_the_kernel_over_pieces_is_a_covariance(tmp_path):
    domain = load_space(write(tmp_path, {"unmask": PIECES})).domain()
    geometry = Geometry(domain)
    codes = geometry.encode(domain.points)
    gaps = geometry.distances(codes, codes)
    for column in gaps:
        assert np.linalg.eigvalsh(np.exp(-5 * column)).min() > -1e-9


def test_a_parameter_takes_no_credit_for_its_piece():
    rule = pd.Series(["a", "a", "b", "b"] * 5, dtype="category")
    knob = pd.Series(["x", "y", None, None] * 5, dtype="category")
    shares = variance_shares([rule, knob], np.array([1.0, 1, 0, 0] * 5))
    assert shares == pytest.approx([1, 0], abs=0.04)


def test_thresholds_that_a_factor_voids_are_decoded_once(tmp_path, caplog):
    run = search.launch(write(tmp_path, VOID), out=tmp_path / "run")
    assert len(run.decodes()) == 2
    assert "no setting that uses threshold" in caplog.text
