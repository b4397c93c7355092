"""The course of `search probe`: alter tokens of a few answers, and chart what changes."""

import math
from dataclasses import asdict, replace

import pandas as pd
import torch
from rich.progress import Progress

from dashboards.figures.influence import independence, influence_chart
from dashboards.labels import counted
from dashboards.render.chart import Chart
from runners.common.errors import RunError
from runners.models.loading import load_model
from runners.probes.influence import Probe
from runners.samplers.base import check_can_run
from runners.samplers.llada import LladaSettings
from runners.tasks.base import decoding_stops
from runners.tasks.prompts import check_lengths, first_problems
from search.console import console
from search.probes.tracing import conditions_here
from search.space.model import open_engine, require_tokenizer, stored_protocol
from search.space.space import CommonSections

_BLOCKS = 8


def probe_influence(
    sections: CommonSections, examples: int, block_size: int | None
) -> tuple[Chart, str]:
    """Return the influence maps of the first test examples, and their summary in words."""
    space, engine = open_engine(sections)
    info = engine.model
    info.require_bidirectional("search probe")
    length = space.task.gen_length
    size = block_size or length // math.gcd(length, _BLOCKS)
    settings = LladaSettings.parse({"gen_length": length, "block_size": size})
    check_can_run(settings, info, batch_size=1)
    test = space.task.load_for_tokenizer(require_tokenizer(info)).test
    problems = first_problems(space.task, info, test, examples, "--examples")
    check_lengths(info, problems, length)
    source, batch_size = space.model, space.workers.batch_size
    torch.set_num_threads(space.workers.threads)
    loaded = load_model(
        source.path, source.device, source.dtype, info.checkpoint.commit, **source.given_options()
    )

    rows = []
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        bar = progress.add_task("Probing", total=examples)
        stops = decoding_stops(space.task)
        prober = Probe(loaded, settings, stops, batch_size, lambda n: progress.advance(bar, n))
        for problem in problems:
            name = problem.example.name
            rows += [{"example": name, **asdict(pair)} for pair in prober.pairs(problem.token_ids)]
    if not rows:
        raise RunError("No answer had two tokens, so there are no pairs to try.")

    pairs = pd.DataFrame(rows)
    conditions = conditions_here(loaded, source.path, stored_protocol(space, info), batch_size)
    caption = conditions.caption(
        f"{counted([pairs['example'].nunique()], 'test example')}, blocks of {size}"
    )
    chart = influence_chart(pairs, caption)
    lines = [
        f"{row['unit'].capitalize()} pairs: {row['independent']:.1%} of {row['pairs']:,} are "
        f"independent ({row['least']:.1%} to {row['most']:.1%} by example)"
        for row in independence(pairs).to_dict("records")
    ]
    return replace(chart, data=conditions.labelled(chart.data)), "\n".join([caption, "", *lines])
