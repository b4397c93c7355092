"""What a user can say about a model that its files do not say."""

from typing import Any, Literal

from pydantic import NonNegativeInt

from runners.common.options import Options

Attention = Literal["bidirectional", "block", "causal"]


class ModelOptions(Options):
    """An option that is None is left to the model's files."""

    trust_remote_code: bool | None = None
    """Whether the code that the checkpoint's `auto_map` names may run."""
    network: str | None = None
    """The name under which `@runners.network` registered the function that loads it."""
    attention: Attention | None = None
    mask_token: NonNegativeInt | str | None = None
    """The mask token's id or text."""
    shifted: bool | None = None
    """Whether the logits at position p predict position p + 1."""

    def given_options(self) -> dict[str, Any]:
        """Return those that were set, as keywords of `load_model`."""
        given = self.model_dump(include=set(ModelOptions.model_fields), exclude_none=True)
        if not self.trust_remote_code:
            given.pop("trust_remote_code", None)
        return given


NO_OPTIONS = ModelOptions()
