"""`search bench servers`: our throughput against a plain client's, on the same llama-server."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import repeat
from urllib.request import ProxyHandler, Request, build_opener

from runners.backends.messages import Chunk, Failure
from runners.backends.servers.client import STREAMED
from runners.backends.servers.workers import LlamaCppWorker
from runners.common.errors import InputError, RunError
from search.bench.decoding import Spread
from search.console import notice, show
from search.space.load import load_space
from search.space.preparing import prepare_evaluation

_REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Each case is a model, the batches in a round, the rounds, and whether the plain client streams.
# A server's own cost of streaming shows only on the toy model.
_CASES = (
    ("builtin_causal", 4, 41, True),
    ("builtin_causal", 4, 41, False),
    (_REAL_MODEL, 8, 5, False),
)


def servers_table() -> None:
    show("Our tokens per second over a plain client's, in Q8_0, with 1 thread")
    try:
        for model, batches, rounds, streams in _CASES:
            show(f"{model}, against {'streamed' if streams else 'whole'} replies")
            for concurrency in (1, 4):
                ratios = against_plain_client(model, concurrency, batches, rounds, streams)
                show(f"{concurrency} in flight {ratios!s:>28}")
    except InputError as error:
        notice(f"Not measured. {error}")


def against_plain_client(
    model: str, concurrency: int, batches: int, rounds: int, streams: bool
) -> Spread:
    """Alternate between the two clients, and return each round's ratio of their throughputs."""
    space = {
        "model": {"path": model, "device": "cpu"},
        "task": {"name": "arithmetic", "gen_length": 32},
        "samplers": {"llama_cpp": {"quantization": "Q8_0"}},
        "workers": {"batch_size": concurrency},
    }
    workload = prepare_evaluation(load_space(space), concurrency * batches)
    workload.backend.fetch()
    chunk = workload.chunk(workload.domain.points[0], workload.problems["test"], repeat(0))
    chunk, ratios = replace(chunk, stops=()), []
    with closing(LlamaCppWorker(workload.worker_setup())) as worker:
        worker.restart(chunk)
        assert worker.server
        for number in range(rounds):
            ours = _our_throughput(worker, chunk) if number % 2 else None
            plain = _plain_throughput(worker.server.url, chunk, concurrency, streams)
            ratios.append((ours or _our_throughput(worker, chunk)) / plain)
    return Spread(ratios)


def _our_throughput(worker: LlamaCppWorker, chunk: Chunk) -> float:
    if isinstance(rows := worker.decode(chunk), Failure):
        raise RunError(rows.reason)
    return sum(row.tokens for row in rows) / sum(row.seconds for row in rows)


def _plain_throughput(url: str, chunk: Chunk, concurrency: int, streams: bool) -> float:
    """Send requests from a pool of threads, and divide their tokens by the wall time."""
    opener = build_opener(ProxyHandler({}))

    def tokens_for(ids: list[int]) -> int:
        body = {"prompt": ids, "max_tokens": chunk.settings["gen_length"], "temperature": 0}
        headers = {"Content-Type": "application/json"}
        content = json.dumps(body | STREAMED if streams else body).encode()
        with opener.open(Request(f"{url}/completions", content, headers)) as reply:
            last = reply.read().split(b"\ndata: ")[-2] if streams else reply.read()
        return int(json.loads(last)["usage"]["completion_tokens"])

    started = time.perf_counter()
    with ThreadPoolExecutor(concurrency) as threads:
        tokens = sum(threads.map(tokens_for, [prompt.ids for prompt in chunk.prompts]))
    return tokens / (time.perf_counter() - started)
