"""Runs with known answers: the real store, holding decodes that follow a formula.

Accuracy rises with `threshold`, speed falls with it and with `block_size`, and nothing else
matters. A real sweep could neither say what a figure ought to show, nor reach the odd corners.
"""

import numpy as np

from runners.common.records import Conditions, Generation, Pass, PassKind, Score
from search.api import Run
from search.space.load import load_space
from search.space.preparing import prepare_sweep
from search.stats.metrics import make_records
from search.store.decodes import DecodeKey
from search.store.launch import SearchTiming
from search.store.sqlite import writing
from search.store.writer import Writer
from search.strategies.trial import Trial
from search.terms import State
from tests.support import DATA

CONDITIONS = Conditions("CPU (planted)", "float32", threads=1, batch_size=1)
SMALL = ["search.examples=16", "search.confirm=32", "search.strategy=random"]


def chance(parameters):
    return parameters.get("threshold") or 0.95


def plant_run(
    folder,
    overrides=(),
    *,
    space="prefix_scan_arithmetic",
    trials=40,
    finalists=4,
    phase="finished",
    chance=chance,
    stopped=(),
    failed=(),
    crashed=(),
    text="Answer: 1",
):
    """`stopped` and `failed` are trial numbers, and `crashed` are the labels of baselines.

    `text` is every output and error, or a function of a setting's parameters that gives it.
    """
    loaded = load_space(space, [f"model={DATA / 'llada'}", *SMALL, *overrides])
    workload, rng = prepare_sweep(loaded), np.random.default_rng(0)
    if loaded.search.strategy == "grid":
        points = workload.domain.points[:trials]
    else:
        points = list(rng.permutation(workload.domain.distinct)[:trials])
    with writing(folder) as engine:
        writer, measured = Writer(engine, workload, CONDITIONS, SearchTiming()), {}

        def measure(point, split, count=None):
            if (point.config, split) not in measured:
                problems = workload.problems[split][:count]
                records = _records(
                    point.parameters, len(problems), loaded.task.samples, chance, rng
                )
                output = text(point.parameters) if callable(text) else text
                _store(writer.decodes, point, problems, records, output)
                measured[point.config, split] = records
            return measured[point.config, split]

        baselines = [point for point in workload.baselines if point.label not in crashed]
        for label in crashed:
            writer.add_error(f"baseline {label}", text)
        for point in baselines:
            measure(point, "search")
        rows = []
        for number, point in enumerate(points):
            if number in failed:
                rows.append((Trial(number, point, error=text), State.FAIL))
                continue
            records = measure(point, "search", 4 if number in stopped else None)
            state = State.PRUNED if number in stopped else State.COMPLETE
            rows.append((Trial(number, point, records), state))
        writer.save_trials(rows)
        if phase == "finished":
            chosen = [trial for trial, state in rows if state is State.COMPLETE][:finalists]
            writer.freeze_finalists([trial.number for trial in chosen])
            for point in [*(trial.point for trial in chosen), *baselines]:
                measure(point, "confirm")
        writer.set_phase(phase)
    return Run(folder)


def _records(parameters, examples, samples, chance, rng):
    shape = (examples, samples)
    passes = round(20 * (parameters.get("threshold") or 2) + parameters.get("block_size", 64) / 2)
    correct = rng.random(shape) < chance(parameters)
    seconds = passes * rng.uniform(0.009, 0.011, shape)
    return make_records(correct=correct, seconds=seconds, forward_passes=passes)


def _store(store, point, problems, records, text):
    keys, results, scores = [], [], []
    for problem, samples in zip(problems, records.tolist(), strict=True):
        for sample, (correct, seconds, passes) in enumerate(samples):
            log = [Pass(PassKind.FULL, 80, 80, 64, writes_cache=False)] * int(passes)
            keys.append(DecodeKey(problem.example.key, problem.scorer, sample))
            results.append(Generation([], text, 40, log, seconds, peak_memory=2**28))
            scores.append(Score(bool(correct), {}))
    if keys:
        store.add_scores(zip(store.add(point.config, keys, results), keys, scores, strict=True))
