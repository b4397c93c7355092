"""What keeps attention fair to time on a GPU."""

import pytest
import torch
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.profiler import profile

import runners
from runners.models.attention import attend
from runners.models.drafters.dflash import DFlash
from runners.models.drafters.dflash_files import read_shape
from runners.models.transformer import Transformer
from tests.support import DATA

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


class AttentionCalls(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.masked_and_grouped = []

    def __torch_function__(self, function, types, arguments=(), options=None):
        if function is F.scaled_dot_product_attention:
            queries, keys, _, mask = arguments
            self.masked_and_grouped.append(mask is not None and queries.shape[1] != keys.shape[1])
        return function(*arguments, **(options or {}))


def test_off_the_cpu_no_mask_meets_grouped_heads(dream):
    with torch.device("meta"), AttentionCalls() as calls:
        network, positions = Transformer(dream.info.shape), torch.arange(6)[None]
        network(positions, network.encode_positions(positions), mask=torch.zeros(1, 1, 6, 6))
        drafter = DFlash(read_shape(DATA / "dflash" / "drafter_sliding"))
        features, block = torch.zeros(1, 4, 96), torch.zeros(1, 2, 32)
        masks = drafter.masks(positions[:, 4:], torch.ones(1, 1, 6, dtype=torch.bool))
        drafter(features, block, drafter.encode_positions(positions), masks)
    assert calls.masked_and_grouped == [False] * 5


def test_loading_a_model_turns_off_cudnns_attention():
    torch.backends.cuda.enable_cudnn_sdp(True)
    runners.load_model("builtin", "cpu")
    assert not torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.gpu
@needs_gpu
def test_a_mask_with_grouped_heads_runs_on_a_fused_kernel_and_gives_the_cpus_result():
    queries, keys, values = (torch.randn(2, heads, 16, 64) for heads in (8, 2, 2))
    inputs = queries, keys, values, torch.randn(2, 1, 16, 16)
    with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
        found = attend(*(tensor.cuda() for tensor in inputs))
    torch.testing.assert_close(found.cpu(), attend(*inputs), atol=1e-3, rtol=0)


@pytest.mark.gpu
@needs_gpu
def test_a_decode_uses_neither_cudnn_nor_the_math_kernel():
    model = runners.load_model(DATA / "dream", "cuda")
    with profile() as profiler:
        runners.generate(model, [5, 6, 7], "scan", gen_length=32, block_size=8)
    names = " ".join(event.key for event in profiler.key_averages())
    assert "scaled_dot_product" in names
    assert "cudnn_attention" not in names
    assert "attention_math" not in names
