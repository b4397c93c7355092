"""The shipped matrix of both drafters over batch sizes, in small."""

import pandas as pd

import search
from search.probes.figures import FigureRequest
from tests.support import run_search


def test_each_drafter_has_finalists_at_each_batch_size_and_writes_the_baselines_text(tmp_path):
    overrides = [
        *(
            "search.examples=4",
            "search.confirm=7",
            "workers.ray=false",
            "workers.batch_size=[1, 4]",
        ),
        *("samplers.dflash.block_size=8", "samplers.eagle3.branches=[1, 2]"),
        *("samplers.eagle3.depth=2", "samplers.eagle3.tree_size=[4, 8]"),
    ]
    run_search("launch", "speculative", *(f"--set={o}" for o in overrides), "--out", tmp_path)
    runs = [search.load_run(tmp_path / f"batch_size={size}") for size in (1, 4)]
    for run in runs:
        assert len(run.trials()) == 4  # a chain of depth 2 has no tree of 8
        assert set(run.results()["sampler"]) == {"dflash", "eagle3", "autoregressive"}
    decodes = pd.concat([run.decodes() for run in runs])
    assert decodes.groupby("example")["output"].nunique().eq(1).all()
    alone, batched = (run.trials().set_index("sampler")["acceptance_length"] for run in runs)
    assert sorted(alone) == sorted(batched)

    accepted = FigureRequest("acceptance").draw([runs[0].folder])
    assert {name.split()[1].rstrip(":") for name in accepted.legend} == {"dflash", "eagle3"}
    assert accepted.data.query("label == 'eagle3'")["position"].max() == 2 + 2  # depth + 2
    speedups = FigureRequest("concurrency").draw([tmp_path])
    assert "Static batching, not a serving engine" in speedups.caption
    assert len(speedups.data) == 4
