"""The baseline of speculative decoding, on the same loop."""

from runners.decoding.speculative.loop import Continuation
from runners.samplers.base import sampler
from runners.samplers.causal_settings import CausalSettings


class AutoregressiveSettings(CausalSettings):
    pass


@sampler("autoregressive", AutoregressiveSettings)
def decode(batch: Continuation, settings: AutoregressiveSettings) -> None:
    """Plain decoding by a causal model: one token for each pass."""
    batch.run()
