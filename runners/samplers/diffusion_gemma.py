"""DiffusionGemma's sampler, which turns a canvas of random tokens into text, again and again.

Shapes: B rows, R positions in a canvas, V the vocabulary.
"""

from typing import Literal, Self

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator
from torch import Tensor

from runners.common.errors import InputError
from runners.decoding.block_canvas import BlockLayout, NoiseCanvas
from runners.decoding.canvas import Prediction
from runners.decoding.sampling import draw, tempered
from runners.models.model import ModelInfo, ModelKind
from runners.models.tokenizer import answer_length
from runners.samplers.base import sampler
from runners.samplers.causal import StoppingSettings


class DiffusionGemmaSettings(StoppingSettings):
    max_denoising_steps: PositiveInt = 48
    """The most passes for each canvas."""
    entropy_bound: NonNegativeFloat = 0.1
    """The entropy, in nats, that a pass may keep besides its largest. The rest is noised anew."""
    t_min: NonNegativeFloat = 0.4
    """The temperature falls towards this over max_denoising_steps."""
    t_max: PositiveFloat = 0.8
    """The temperature of a canvas's first pass."""
    stability_threshold: NonNegativeInt = 1
    """A canvas may end once its likeliest tokens are those of this many earlier passes."""
    confidence_threshold: NonNegativeFloat = 0.005
    """Its mean entropy must then be below this too."""
    draw: Literal["sample", "argmax"] = "sample"
    """The tokens that a pass keeps. The noise is random either way."""

    model_kinds = frozenset({ModelKind.UNIFORM_NOISE})

    @model_validator(mode="after")
    def _temperatures_fall(self) -> Self:
        if self.temperature:
            raise InputError("diffusion_gemma takes t_min and t_max in place of temperature.")
        if self.t_min > self.t_max:
            raise InputError(f"t_min {self.t_min} is above t_max {self.t_max}.")
        return self

    def unused_parameters(self) -> set[str]:
        return {"temperature"}

    def block_layout(self, model: ModelInfo) -> BlockLayout:
        assert model.trained_block is not None
        return BlockLayout(model.trained_block, self.stop_ids(model))


@sampler("diffusion_gemma", DiffusionGemmaSettings)
def decode(canvas: NoiseCanvas, settings: DiffusionGemmaSettings) -> None:
    """DiffusionGemma's sampler: each pass keeps its surest tokens, and noises the rest anew."""
    for window in canvas.windows():
        _denoise(canvas, window.columns, settings)
        canvas.pad_complete_answers([window.columns.stop])
    canvas.output_whole_blocks()
    for row, ids in enumerate(canvas.outputs()):
        canvas.answer[row, answer_length(ids, canvas.stop_ids) + 1 :] = (
            canvas.model.info.pad_id or 0
        )


def _denoise(canvas: NoiseCanvas, block: slice, settings: DiffusionGemmaSettings) -> None:
    canvas.set_active([not row.is_finished for row in canvas.rows])
    noisy, previous, steps = canvas.noise(), None, settings.max_denoising_steps
    earlier, unchanged = torch.full_like(noisy, -1), torch.zeros_like(noisy[:, :1])
    for left in range(steps, 0, -1):
        temperature = settings.t_min + (settings.t_max - settings.t_min) * left / steps
        logits = canvas.denoise(block, noisy, previous) / temperature
        probabilities, likeliest = logits.softmax(-1), logits.argmax(-1)
        entropy = torch.special.entr(probabilities).sum(-1)
        drawn = likeliest
        if settings.draw == "sample":
            drawn = draw(tempered(logits, 1.0), canvas.uniform(canvas.block_size))
        kept = _within_bound(entropy, settings.entropy_bound)
        noisy, previous = torch.where(kept, drawn, canvas.noise()), logits.to(canvas.model.dtype)

        unchanged = (unchanged + 1) * (likeliest == earlier).all(1, keepdim=True)
        is_sure = entropy.mean(1, keepdim=True) < settings.confidence_threshold
        ends = (is_sure & (unchanged >= settings.stability_threshold)) | (left == 1)
        # Only the last pass's tokens last. The others are written so that a trace shows them.
        tokens, live, earlier = torch.where(ends, likeliest, drawn), canvas.active, likeliest
        confidence = probabilities.gather(-1, tokens[..., None]).squeeze(-1)
        canvas.commit(block, live & (kept | ends), Prediction(tokens, confidence))
        canvas.write(block, live & ~(kept | ends), canvas.mask_id)
        if not canvas.set_active((live & ~ends)[:, 0]):
            return


def _within_bound(entropy: Tensor, bound: float) -> Tensor:
    """Return the positions [B, R] at which the lower entropies sum to at most `bound`."""
    rising, order = entropy.sort(stable=True)
    within = rising.cumsum(1) - rising <= bound
    return within.scatter(1, order, within)
