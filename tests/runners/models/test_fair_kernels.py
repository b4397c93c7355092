"""The forms of attention and of routed experts that run on a GPU, checked here on the CPU."""

import pytest
import torch
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from runners.models import attention, experts
from runners.models.experts import ExpertShape, RoutedLayer
from runners.models.layers import LayerShape
from tests.runners.samplers.support import DRAFTER, EAGLE3, batch


class AttentionInputs(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_function__(self, function, types, arguments=(), options=None):
        if function is F.scaled_dot_product_attention and arguments[3] is not None:
            self.calls.append(arguments)
        return function(*arguments, **(options or {}))


@pytest.mark.parametrize(
    ("name", "sampler", "options"),
    [
        ("dream", "scan", {"block_size": 8}),
        ("dream", "unmask", {"block_size": 8, "rule": "wino"}),
        ("sdar", "sdar", {}),
        ("qwen3", "dflash", {"drafter": DRAFTER}),
        ("qwen3", "eagle3", {"drafter": EAGLE3, "branches": 3, "depth": 2}),
    ],
)
def test_folded_heads_give_the_same_tokens_with_aligned_masks(
    request, monkeypatch, name, sampler, options
):
    def tokens():
        outs = batch(model, [[5, 6, 7, 8, 9], [3, 4]], sampler, gen_length=16, **options)
        return [out.token_ids for out in outs]

    model = request.getfixturevalue(name)
    expected = tokens()
    monkeypatch.setattr(attention, "folds_heads", lambda device: True)
    with AttentionInputs() as inputs:
        assert tokens() == expected
    assert inputs.calls
    for queries, keys, _, mask in inputs.calls:
        assert queries.shape[1] == keys.shape[1]
        assert mask.dtype == queries.dtype
        assert all(stride % 8 == 0 for stride in mask.stride()[:-1])


def test_the_layers_of_a_pass_share_one_mask_and_read_the_cache_in_place(dream, monkeypatch):
    monkeypatch.setattr(attention, "folds_heads", lambda device: True)
    network = dream.network
    cache, positions = network.new_cache(1, 11), network.encode_positions(torch.arange(3)[None])
    with torch.inference_mode(), AttentionInputs() as inputs:
        network(torch.tensor([[5, 6, 7]]), positions, cache, slice(3), torch.zeros(1, 1, 3, 11))
    assert len(inputs.calls) == dream.info.shape.layers > 1
    assert len({id(mask) for *_, mask in inputs.calls}) == 1
    held = cache.read(slice(None)).untyped_storage().data_ptr()
    assert {keys.untyped_storage().data_ptr() for _, keys, _, _ in inputs.calls} == {held}


@pytest.mark.parametrize("tokens", [1, 32, 400])
def test_padded_experts_equal_the_grouped_kernel(monkeypatch, tokens):
    torch.manual_seed(0)
    layer = RoutedLayer(LayerShape(16, 2, 2, 8, 0, 1e-6), ExpertShape(16, 2, 8))
    for weight in layer.requires_grad_(False).parameters():
        weight.normal_(std=0.3)
    x = torch.randn(1, tokens, 16)
    x[:, : tokens // 2] = x[:, :1].clone()  # As with mask tokens, many choose the same experts.
    expected = layer.mlp(x)
    monkeypatch.setattr(experts, "has_grouped_kernel", lambda *_: False)
    torch.testing.assert_close(layer.mlp(x), expected)


@pytest.mark.parametrize(
    ("capability", "dtype", "expected"),
    [(8, torch.bfloat16, False), (9, torch.bfloat16, True), (9, torch.float16, False)],
)
def test_the_grouped_kernel_is_used_only_where_it_is_one_kernel(
    monkeypatch, capability, dtype, expected
):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (capability, 0))
    assert experts.has_grouped_kernel.__wrapped__(torch.device("cuda"), dtype) == expected
