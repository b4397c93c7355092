"""The `policy` rule: a network that was trained by reinforcement chooses what to commit."""

import copy
from typing import Annotated, ClassVar

import torch
from pydantic import NonNegativeFloat, PrivateAttr
from torch import Tensor

from runners.common.errors import InputError
from runners.common.options import Fraction
from runners.decoding import rules
from runners.decoding.canvas import Canvas
from runners.decoding.pieces import Reads, Rule, rule
from runners.decoding.step import Step
from runners.models.indicator import matching
from runners.models.indicator.network import Indicator
from runners.models.model import Model, ModelInfo
from runners.models.policy.files import BUILTIN_POLICY, read_policy
from runners.models.policy.network import PolicyNetwork, policy_inputs
from runners.models.trained import BUILTIN, Trained


@rule("policy")
class Policy(Rule):
    """A learned policy: commit the tokens that a network trained by reinforcement chooses."""

    policy: Annotated[str, Trained(BUILTIN_POLICY)] = BUILTIN
    """A file, a folder or owner/repository/file on the hub. It must be this model's own."""
    policy_threshold: Fraction = 0.5
    """A probability above it commits a token. A one-token policy ignores it."""
    policy_temperature: NonNegativeFloat = 0.0
    """0 takes the policy's likeliest choice, and 1 draws one as in training."""

    needs_later_blocks: ClassVar[bool] = True
    # On the model's device.
    _network: PolicyNetwork | None = PrivateAttr(None)
    _indicator: Indicator | None = PrivateAttr(None)

    def reads(self) -> Reads:
        return "ahead"

    def start(self, canvas: Canvas) -> None:
        # A position keeps what was last read of it while it was masked.
        self._confidence = torch.zeros_like(canvas.answer, dtype=torch.float32)
        self._safety = torch.zeros_like(self._confidence)
        self._passes = torch.zeros_like(self._confidence[:, :1])

    def apply(self, step: Step) -> None:
        assert self._network is not None, "prepare() loads it"
        seen = step.at(step.read) if step.reads_ahead else step
        inputs = self._inputs(step, seen)
        logits = self._network(inputs)[:, step.columns]
        if self.policy_temperature:
            uniform = step.uniform().clamp(1e-12, 1 - 1e-7)
            # Gumbel noise draws from a softmax, and logistic noise from each sigmoid.
            noise = -(-uniform.log()).log() if self._network.form == "one" else uniform.logit()
            logits = logits + self.policy_temperature * noise.float()
        drawn = best = rules.top(logits, step.masked, 1)
        if self._network.form == "any":
            drawn = step.masked & (logits.sigmoid() > self.policy_threshold)
        self.note(step, inputs, drawn)
        # `seen` has the candidates that the policy was shown, which at a temperature are drawn.
        seen.commit(_spread(step, drawn | best)[:, seen.columns])

    def note(self, step: Step, inputs: Tensor, drawn: Tensor) -> None:
        """Receive each choice, with the policy's inputs and its draws. Training overrides this."""

    def _inputs(self, step: Step, seen: Step) -> Tensor:
        canvas, columns = step.canvas, seen.columns
        confidence, safety = self._confidence[:, columns], self._safety[:, columns]
        confidence.copy_(seen.confidence.where(seen.masked, confidence))
        if indicator := self._indicator:
            embedding, tokens = canvas.model.network.input_embedding, seen.prediction.tokens
            logits = indicator(indicator.features(embedding, seen.hidden, seen.logits, tokens))
            safety.copy_((logits[..., 1] - logits[..., 0]).where(seen.masked, safety))
        masked, is_open = canvas.answer == canvas.mask_id, _spread(step, step.masked)
        inputs = policy_inputs(
            self._confidence, masked, is_open, self._passes, step.index, self._safety
        )
        self._passes += canvas.active
        return inputs

    def check_model(self, model: ModelInfo) -> None:
        self._check_fit(model, matching.fingerprint_on_disk(model))

    def prepare(self, model: Model) -> None:
        self._check_fit(model.info, matching.fingerprint(model))
        stored = read_policy(self.file("policy"))
        self.use(stored.network, stored.indicator, model)

    def use(self, network: PolicyNetwork, indicator: Indicator | None, model: Model) -> None:
        if model.device.type == "cpu":
            self._network, self._indicator = network, indicator
        elif self._network is None:
            self._network = copy.deepcopy(network).to(model.device)
            self._indicator = copy.deepcopy(indicator).to(model.device) if indicator else None

    def _check_fit(self, model: ModelInfo, weights: list[float] | None) -> None:
        origin = read_policy(self.file("policy")).origin
        if weights and not matching.same_weights(origin.fingerprint, weights):
            raise InputError(
                f"Policy '{self.policy}' was made for model '{origin.model}', not for "
                f"'{model.name}': their weights differ. Set policy to this model's own, which "
                "`search train policy` makes."
            )


def _spread(step: Step, flags: Tensor) -> Tensor:
    """Widen flags over the window to flags over the whole answer [B, G]."""
    spread = torch.zeros_like(step.canvas.answer, dtype=torch.bool)
    spread[:, step.columns] = flags
    return spread
