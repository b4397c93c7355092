"""Two settings' outputs, one above the other, in the terminal."""

import textwrap
from collections.abc import Mapping
from typing import Any

from search.terms import Quantity

_CONTEXT = 30
_PROMPT_END = 600


def example_text(
    row: Mapping[Any, Any], score: Quantity, names: tuple[str, str], whole: bool
) -> str:
    """Format one example of a diff. `names` are those of the baseline and the setting.

    Unless it is to be `whole`, a long prompt loses its start, which is mostly shots.
    """
    prompt, at = row["prompt"], row["first_difference"]
    if not whole and len(prompt) > _PROMPT_END:
        prompt = f"[{len(prompt) - _PROMPT_END:,} characters before] {prompt[-_PROMPT_END:]}"
    outputs = row["baseline_output"], row["output"]
    blocks = {"Prompt": prompt, "Reference": str(row["reference"])}
    for name, value, text in zip(names, ("baseline_score", "score"), outputs, strict=True):
        blocks[f"{name}, {_verdict(score, row[value])}"] = text or "(nothing)"
    start, line = max(at - _CONTEXT, 0), outputs[0].count("\n", 0, at) + 1
    blocks[f"First difference, at character {at + 1} in line {line}"] = "\n".join(
        [
            f"after    {outputs[0][start:at]!r}",
            *(
                f"{sign}        {_after(text, at)}"
                for sign, text in zip("-+", outputs, strict=True)
            ),
        ]
    )
    sample = f", sample {row['sample']}" if row["sample"] else ""
    parts = [f"{title}:\n{textwrap.indent(text, '    ')}" for title, text in blocks.items()]
    return "\n".join([f"=== {row['example']} ({row['split']}{sample})", *parts])


def _after(text: str, at: int) -> str:
    return repr(text[at : at + _CONTEXT]) if text[at:] else "(the end)"


def _verdict(score: Quantity, value: float) -> str:
    if score.is_graded or not score.maximise:
        return f"{score.label} {score.format(value)}"
    return "right" if value else "wrong"
