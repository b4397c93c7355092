import shutil
from dataclasses import replace

import pytest

from runners.backends import engine
from runners.backends.messages import Chunk, Setup
from runners.models.artifacts import pack_model
from runners.models.device import compiled_graphs
from runners.workers.worker import Worker, inspect_host


@pytest.mark.skipif(not shutil.which("c++"), reason="torch.compile needs a C++ compiler")
def test_a_compiled_worker_gives_the_same_tokens_and_never_times_compiling(builtin, monkeypatch):
    checkpoint = builtin.info.checkpoint
    plain = Setup(pack_model(checkpoint, checkpoint.identity()), "cpu", "float32", 1, 1, (), ())
    fused = replace(plain, compile=True)
    assert inspect_host(plain) != inspect_host(fused)
    # One token at a time is a shape that no warm-up has seen.
    chunks = [
        Chunk("fast_dllm", {"gen_length": 8, "block_size": size}, [[5, 6, 7]], [0])
        for size in (4, 1)
    ]
    expected = [Worker(plain).decode(chunk)[0].token_ids for chunk in chunks]

    decode_batch, spoiled = engine.decode_batch, []

    def watched(*arguments):
        before = compiled_graphs()
        generations = decode_batch(*arguments)
        spoiled.extend(generations if compiled_graphs() > before else ())
        return generations

    monkeypatch.setattr(engine, "decode_batch", watched)
    compiling = Worker(fused)
    kept = [compiling.decode(chunk)[0] for chunk in chunks]
    assert [generation.token_ids for generation in kept] == expected
    assert any(generation.token_ids == expected[1] for generation in spoiled)
    assert not any(generation.passes is other.passes for generation in kept for other in spoiled)
