"""Plain autoregressive decoding, and the settings that the speculative samplers share with it."""

import json
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, NonNegativeInt

from runners.common.errors import InputError
from runners.common.options import Options
from runners.decoding.speculative.loop import Continuation, Sampling
from runners.decoding.token_ids import read_ids
from runners.models.model import Model, ModelInfo, ModelKind
from runners.models.resident import DRAFTERS
from runners.samplers.base import AsJson, Settings, sampler


def _as_text(ids: Any) -> str:
    return json.dumps(sorted(set(read_ids(ids))))


class StoppingSettings(Settings):
    stop_token_ids: Annotated[str, BeforeValidator(_as_text)] | None = None
    """A list of the tokens that end the decode; [] for none. Default: the model's."""

    list_parameters = frozenset({"stop_token_ids"})

    def stop_ids(self, model: ModelInfo) -> frozenset[int]:
        if self.stop_token_ids is None:
            return model.end_ids
        return frozenset(json.loads(self.stop_token_ids))

    def check_model(self, model: ModelInfo) -> None:
        vocabulary = model.shape.vocabulary
        if self.stop_token_ids and (last := max(self.stop_ids(model), default=0)) >= vocabulary:
            raise InputError(f"Stop token {last} is outside the vocabulary of {vocabulary}.")


class CausalSettings(StoppingSettings):
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Keep the most likely tokens that reach this mass."""
    top_k: NonNegativeInt = 0
    """Keep this many of the most likely tokens; 0 keeps all."""

    model_kinds = frozenset({ModelKind.CAUSAL})

    def check_model(self, model: ModelInfo) -> None:
        super().check_model(model)
        if "drafter" in type(self).model_fields:
            model.require_cache("A drafter")

    def prepare(self, model: Model) -> None:
        DRAFTERS.use_none()

    def resident_drafter(self, load: Callable[..., Any], model: Model) -> Any:
        """Return the drafter that `drafter` names, which is loaded only once."""
        return DRAFTERS.use(load, self.file("drafter"), model.device, model.dtype)

    def sampling(self, model: ModelInfo) -> Sampling:
        return Sampling(
            self.gen_length, self.temperature, self.top_k, self.top_p, self.stop_ids(model)
        )

    def canonical(self, as_json: AsJson = Options.as_json) -> dict[str, Any]:
        unused = {} if self.temperature else {"top_p": 1.0, "top_k": 0}
        return super().canonical(as_json) | unused


class AutoregressiveSettings(CausalSettings):
    pass


@sampler("autoregressive", AutoregressiveSettings)
def decode(batch: Continuation, settings: AutoregressiveSettings) -> None:
    """Plain decoding by a causal model: one token for each pass."""
    batch.run()
