"""Runs with known answers: the real store, holding decodes that follow a formula.

Accuracy rises with `threshold`, speed falls with it and with `block_size`, and nothing else
matters. A real sweep could neither say what a figure ought to show, nor reach the odd corners.
"""

import numpy as np

from search.results.run import Run
from search.space.load import load_space
from search.space.workload import prepare_sweep
from search.stats.metrics import reported_metrics, summarise
from search.store.decodes import add_decodes, add_scores
from search.store.sqlite import writing
from search.store.writer import Writer
from search.strategies.trial import Trial
from tests.support import DATA

CONDITIONS = {"device": "CPU (planted)", "dtype": "float32", "threads": 1, "batch_size": 1}
SMALL = ["search.examples=16", "search.confirm=32", "search.strategy=random"]


def chance(parameters):
    return parameters.get("threshold") or 0.95


def plant_run(
    folder,
    overrides=(),
    *,
    space="prefix_scan",
    trials=40,
    finalists=4,
    phase="finished",
    chance=chance,
    stopped=(),
    failed=(),
    text="Answer: 1",
):
    """`stopped` and `failed` are trial numbers. `text` is every output and error."""
    loaded = load_space(space, [f"model={DATA / 'llada'}", *SMALL, *overrides])
    workload, rng = prepare_sweep(loaded), np.random.default_rng(0)
    metrics = reported_metrics([m.name for m in loaded.objectives], loaded.task.samples)
    if loaded.search.strategy == "grid":
        points = workload.domain.points[:trials]
    else:
        points = list(rng.permutation(workload.domain.distinct)[:trials])
    with writing(folder) as engine:
        writer, measured = Writer(engine, workload, CONDITIONS), {}

        def measure(point, split, count=None):
            if (point.config, split) not in measured:
                problems = workload.problems[split][:count]
                records = _records(
                    point.parameters, len(problems), loaded.task.samples, chance, rng
                )
                _store(engine, writer.setup, point, problems, records, text)
                measured[point.config, split] = records
            return measured[point.config, split]

        for point in workload.baselines:
            measure(point, "search")
        rows = []
        for number, point in enumerate(points):
            if number in failed:
                rows.append((Trial(number, point, error=text), "FAIL", {}))
                continue
            records = measure(point, "search", 4 if number in stopped else None)
            state = "PRUNED" if number in stopped else "COMPLETE"
            rows.append((Trial(number, point, records), state, summarise(records, metrics)))
        writer.save_trials(rows)
        if phase == "finished":
            chosen = [trial for trial, state, _ in rows if state == "COMPLETE"][:finalists]
            writer.freeze_finalists([trial.number for trial in chosen])
            for point in [*(trial.point for trial in chosen), *workload.baselines]:
                measure(point, "confirm")
        writer.set_phase(phase)
    return Run(folder)


def _records(parameters, examples, samples, chance, rng):
    shape = (examples, samples)
    passes = round(20 * (parameters.get("threshold") or 2) + parameters.get("block_size", 64) / 2)
    correct = rng.random(shape) < chance(parameters)
    fields = [correct, 40, passes * rng.uniform(0.009, 0.011, shape), passes, 2**28]
    return np.stack(np.broadcast_arrays(*fields), -1).astype(float)


def _store(engine, setup, point, problems, records, text):
    rows, verdicts = [], []
    for problem, samples in zip(problems, records.tolist(), strict=True):
        for sample, (correct, tokens, seconds, passes, memory) in enumerate(samples):
            rows.append(
                {"setup": setup, "seed": 0, "config": point.config, "prompt": problem.example.key}
                | {"sample": sample, "tokens": tokens, "seconds": seconds, "output": text}
                | {"forward_passes": passes, "global_passes": passes, "peak_memory": memory}
            )
            verdicts.append((problem.scorer, bool(correct)))
    if rows:
        with engine.begin() as connection:
            ids = add_decodes(connection, rows)
            add_scores(connection, [(i, *v) for i, v in zip(ids, verdicts, strict=True)])
