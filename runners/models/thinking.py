"""The markers between which a model thinks before it answers."""

import re
from typing import Any, NamedTuple


class ThinkingMarkers(NamedTuple):
    opening: str
    closing: str

    def answer_start(self, text: str) -> int:
        """Return where the answer starts, after a thought that opens the text."""
        if not text.lstrip().startswith(self.opening):
            return 0
        answer = text.partition(self.closing)[2].lstrip("\n")
        return len(text) - len(answer)

    def as_usual(self, text: str) -> str:
        """Spell the markers as `<think>` and `</think>`. A channel's name is part of its marker."""
        if self == USUAL:
            return text
        text = re.sub(re.escape(self.opening) + r"(?:thought\n)?", USUAL.opening, text)
        return text.replace(self.closing, USUAL.closing)


USUAL = ThinkingMarkers("<think>", "</think>")
"""Every stored output has these, whatever its model writes."""
_KNOWN = (
    USUAL,
    ThinkingMarkers("<|channel>", "<channel|>"),
    ThinkingMarkers("[THINK]", "[/THINK]"),
    ThinkingMarkers("<seed:think>", "</seed:think>"),
)


def thinking_markers(tokenizer: Any) -> ThinkingMarkers:
    """Find the markers in a transformers tokenizer's config, its template or its added tokens."""
    named = [tokenizer.init_kwargs.get(key) for key in ("soc_token", "eoc_token")]
    if all(named):
        return ThinkingMarkers(*map(str, named))
    places = str(tokenizer.chat_template), tokenizer.get_added_vocab()
    return next((pair for place in places for pair in _KNOWN if pair.closing in place), USUAL)


def without_first_space(output: str) -> str:
    """Remove one space from the start of an output's answer, which follows any thought."""
    _, closing, answer = output.partition(USUAL.closing)
    start = len(output) - len(answer.lstrip("\n")) if closing else 0
    return output[:start] + output[start:].removeprefix(" ")
