"""What must hold for every combination of a rule, a cache and an order."""

import json
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import torch

import runners
from runners.decoding.pieces import CACHES, ORDERS, RULES
from runners.generation import decode_batch
from runners.models.indicator.matching import fingerprint
from runners.models.policy.files import PolicyFile, policy_bytes
from runners.models.policy.network import PolicyNetwork
from runners.models.selector_files import Origin
from runners.samplers import SAMPLERS, Rule, rule
from runners.training.loop import seeded
from tests.runners.samplers.support import favouring, recording
from tests.support import DATA

PROMPTS = [[41, 140, 60, 95, 123], [7, 9], [88, 13, 101]]
# Values at which each piece acts, on a random model that is seldom sure.
ACTIVE = {
    "gen_length": 16,
    "block_size": 4,
    "steps": 12,
    "threshold": 0.45,
    "kl_threshold": 0.5,
    "gamma": 2.0,
    "verify_threshold": 0.3,
    "anchor_ids": [61, 97],
    **dict.fromkeys(["early_gap", "mid_gap", "late_gap"], 1.4),
    "indicator": DATA / "ni" / "indicator.pth",
    "refresh_interval": 3,
    "delimiter_ids": list(range(0, 150, 2)),
    "delimiter_threshold": 0.2,
    "window": 8,
    "sigma": 1.5,
}
COMBINATIONS = [
    {"rule": name, "cache": cache, "order": order}
    for name, cache, order in product(RULES, CACHES, ORDERS)
    if name not in ("wino", "prophet") or (cache == "none" and order != "dpad")
]
PUBLISHED = "klass hierarchical credit entropy_bound wino prophet adablock dkv_cache dpad"
_policies = TemporaryDirectory()


def random_policy(model):
    path = Path(_policies.name, f"{model.info.checkpoint.folder.name}.safetensors")
    if not path.exists():
        with torch.device("cpu"), seeded(0):
            network = PolicyNetwork(8, "any")
            network.head.data.normal_()
        training = {"width": 8, "form": "any"}
        origin = Origin(model="", fingerprint=fingerprint(model), training=training)
        path.write_bytes(policy_bytes(PolicyFile(network, None, origin)))
    return path


def decode(model, prompts, seeds, **values):
    if values.get("rule") == "policy":
        values |= {"policy": random_policy(model), "policy_temperature": 1}
    unmask = SAMPLERS["unmask"]
    return decode_batch(model, prompts, unmask, unmask.settings.parse(ACTIVE | values), seeds)


@pytest.mark.parametrize("pieces", COMBINATIONS, ids=lambda pieces: "-".join(pieces.values()))
@pytest.mark.parametrize(("family", "temperature"), [("llada", 0.8), ("dream", 0)])
def test_a_row_of_a_batch_equals_its_lone_decode(pieces, family, temperature, request):
    model = request.getfixturevalue(family)
    values = pieces | {"temperature": temperature, "early_stop": family == "llada"}
    with torch.device("meta"):  # so a tensor that is made without its device fails
        together = decode(model, PROMPTS, range(3), **values)
    for seed, (prompt, out) in enumerate(zip(PROMPTS, together, strict=True)):
        (alone,) = decode(model, [prompt], [seed], **values)
        assert (out.token_ids, out.passes, out.extras) == (
            alone.token_ids,
            alone.passes,
            alone.extras,
        )


@pytest.mark.parametrize("pieces", COMBINATIONS[::7], ids=lambda pieces: "-".join(pieces.values()))
def test_the_log_has_the_tokens_that_were_fed_and_the_mask_is_never_committed(llada, pieces):
    model, fed = recording(llada)
    (out,) = decode(model, PROMPTS[:1], [0], **pieces)
    assert [shape.fed for shape in out.passes] == [tokens.shape[1] for tokens in fed]
    (out,) = decode(favouring(llada, llada.info.mask_id, 1000), PROMPTS[:1], [0], **pieces)
    assert llada.info.mask_id not in out.token_ids


@pytest.mark.parametrize(
    ("preset", "pieces"),
    [
        ({"sampler": "llada", "steps": 12}, {"rule": "quota"}),
        ({"sampler": "fast_dllm", "threshold": 0.45}, {"cache": "dual"}),
        (
            {"sampler": "fast_dllm", "factor": 1, "cache": "prefix"},
            {"rule": "factor", "cache": "prefix"},
        ),
        ({"sampler": "dkv_cache", "steps": 12, "refresh_interval": 1}, {"rule": "quota"}),
    ],
)
def test_a_preset_is_its_pieces(llada, preset, pieces):
    named = runners.generate(llada, PROMPTS[0], gen_length=16, block_size=4, **preset)
    (out,) = decode(llada, PROMPTS[:1], [0], **pieces)
    assert (out.token_ids, out.forward_passes) == (named.token_ids, named.forward_passes)


@pytest.mark.parametrize("name", PUBLISHED.split())
@pytest.mark.parametrize("family", ["builtin", "dream"])
def test_a_published_method_runs_with_its_defaults(name, family, request):
    model = request.getfixturevalue(family)
    out = runners.generate(model, "a = 47", name, gen_length=32)
    assert len(out.token_ids) == 32
    assert 0 < out.forward_passes <= 64


@pytest.mark.parametrize("pieces", COMBINATIONS[::5], ids=lambda pieces: "-".join(pieces.values()))
def test_pieces_run_in_bfloat16(pieces):
    model = runners.load_model(DATA / "llada", device="cpu", dtype="bfloat16")
    assert all(len(out.token_ids) == 16 for out in decode(model, PROMPTS[:2], [0, 1], **pieces))


def test_default_token_ids_are_the_tokenizers_and_null_turns_the_anchor_off(builtin):
    anchored = runners.generate(builtin, "a = 47", "prophet", gen_length=64)
    ids = builtin.info.encode("The answer is", chat=False)
    assert anchored.token_ids[49:62] == ids
    free = runners.generate(builtin, "a = 47", "prophet", gen_length=64, anchor_ids=None)
    assert free.token_ids[49:62] != ids
    newline = builtin.info.encode("\n", chat=False)
    model = favouring(builtin, newline[0], 1000)
    default, given, none = (
        runners.generate(model, "a = 47", "adablock", gen_length=64, **ids).passes
        for ids in ({}, {"delimiter_ids": newline}, {"delimiter_ids": []})
    )
    assert default == given != none


def test_dpad_draws_from_the_seed_and_keeps_masks_at_the_published_rate(llada):
    def fed(seed):
        out = runners.generate(
            llada, [7], "dpad", gen_length=128, block_size=64, steps=2, seed=seed
        )
        return out.passes[0].fed - 65

    assert fed(1) == fed(1)
    chances = 2 * torch.distributions.Normal(0, 1).log_prob(4 * torch.arange(64) / 127).exp()
    assert sum(map(fed, range(40))) / 40 == pytest.approx(float(chances.sum()), abs=1.5)


def test_only_the_chosen_pieces_parameters_count():
    def identity(**values):
        return json.dumps(SAMPLERS["unmask"].settings.parse(values).canonical(), sort_keys=True)

    plain = identity(rule="credit")
    assert plain == identity(rule="credit", gamma=3, refresh_interval=2, threshold=0.9)
    others = [{"credit_decay": 0.1}, {"cache": "dual"}, {"block_size": 8}, {"early_stop": True}]
    assert len({plain, *(identity(rule="credit", **other) for other in others)}) == 5


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (
            {"rule": "wino", "cache": "dual"},
            "wino needs whole passes, so it cannot take cache: dual",
        ),
        ({"rule": "prophet", "order": "dpad"}, "cannot take order: dpad"),
        ({"rule": "clas"}, "Did you mean 'klass'"),
        ({"rule": "quota", "steps": 5}, "steps 5 cannot be shared"),
        ({"rule": "prophet", "anchor_start": 15}, "2 tokens at 15 does not fit"),
        ({"rule": "prophet", "answer_start": 16}, "past the end"),
        ({"order": "adablock", "delimiter_ids": [5000]}, "outside the vocabulary"),
        ({"order": "adablock", "delimiter_ids": "newline"}, "a list of token ids"),
    ],
)
def test_what_cannot_work_names_the_cause(llada, values, message):
    with pytest.raises(runners.InputError, match=message):
        decode(llada, PROMPTS[:1], [0], **values)


def test_a_rule_that_revokes_for_ever_meets_the_cap(llada):
    @rule("restless")
    class Restless(Rule):
        def apply(self, step):
            step.commit(step.masked)
            step.revoke(step.masked)

    with pytest.raises(runners.RunError, match="cap of 1,024 passes"):
        runners.generate(llada, [7], "unmask", rule="restless", gen_length=2)
