"""Words a request and reads its reply, so that a server is asked just as our own engine is."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from runners.backends.external import up_to_stop
from runners.backends.servers.client import Completion, Request
from runners.backends.servers.settings import ServerSettings
from runners.common.errors import RunError
from runners.common.records import ACCEPTANCE, COUNTS, FIRST_TOKEN, Generation
from runners.models.thinking import USUAL, ThinkingMarkers

MISSING_COUNTS = COUNTS - {"tokens"}
_SEEDS = 2**31 - 1  # llama.cpp keeps 32 bits, and takes the largest value for "any".


@dataclass(frozen=True)
class Served:
    """What the driver knows of the model and the task. Every prompt of a run carries it."""

    commit: str | None = None
    identity: str = ""
    thinking: bool = False
    longest_prompt: int = 0
    """In tokens, or a bound on that."""
    end_ids: tuple[int, ...] = ()
    special_tokens: tuple[str, ...] = ()
    markers: ThinkingMarkers = USUAL
    sample: tuple[tuple[int, ...], str] = ((), "")
    """Some token ids and their text, by which to recognise the vocabulary."""
    is_diffusion: bool = False

    def marking(self, stops: Sequence[str]) -> list[str]:
        """List the special tokens that a reply must show, since they mark a thought or a stop."""
        return [t for t in self.special_tokens if any(t in s for s in (*self.markers, *stops))]


@dataclass(frozen=True)
class Prompt:
    content: tuple[int, ...] | str | tuple[tuple[str, str], ...]
    """Token ids, a text to continue, or the role and text of each turn of a chat."""
    served: Served

    @property
    def ids(self) -> list[int]:
        return [part for part in self.content if isinstance(part, int)]

    def fields(self) -> Request:
        if isinstance(self.content, str) or self.ids:
            return {"prompt": self.ids or self.content}
        turns = [part for part in self.content if isinstance(part, tuple)]
        return {"messages": [{"role": role, "content": text} for role, text in turns]}

    def scrambled(self) -> "Prompt":
        """Return a prompt of the same size, from which nothing of this one can be drafted."""
        if self.ids:
            return replace(self, content=tuple(reversed(self.ids)))
        if isinstance(self.content, str):
            return replace(self, content=_backwards(self.content))
        turns = [part for part in self.content if isinstance(part, tuple)]
        return replace(self, content=tuple((role, _backwards(text)) for role, text in turns))


def _backwards(text: str) -> str:
    words = text.split(" ")
    return " ".join(reversed(words)) if words[1:] else text[::-1]


def build_request(
    prompt: Prompt,
    seed: int,
    settings: ServerSettings,
    stops: Sequence[str],
    own_fields: Mapping[str, Any],
) -> Request:
    """Spell out every sampling option, so that no default of the server or the model applies."""
    served = prompt.served
    request = {**own_fields, **prompt.fields(), "max_tokens": settings.gen_length}
    request |= {"temperature": settings.temperature, "top_p": settings.top_p}
    request |= {"presence_penalty": 0.0, "frequency_penalty": 0.0}
    optional = {
        "top_k": settings.top_k,
        "stop": list(stops),
        "stop_token_ids": list(served.end_ids),
        "preserved_tokens": served.marking(stops),  # llama.cpp's way to show special tokens
    }
    request |= {name: value for name, value in optional.items() if value}
    if served.marking(stops):
        request |= {"skip_special_tokens": False, "spaces_between_special_tokens": False}
    if settings.temperature and not served.is_diffusion:  # vLLM refuses a seed for those.
        request["seed"] = seed % _SEEDS
    request.pop("chat_parser" if "messages" in request else "chat_template_kwargs", None)
    for name, value in settings.request_fields.items():
        is_merged = isinstance(value, dict) and isinstance(request.get(name), dict)
        request[name] = request[name] | value if is_merged else value
    return request


def read_reply(
    completion: Completion, prompt: Prompt, request: Request, concurrency: int
) -> Generation:
    """Return the decode. Its `seconds` are its share of the time for which it was in flight."""
    usage, served = completion.details.get("usage") or {}, prompt.served
    tokens, stops = usage.get("completion_tokens"), request.get("stop", ())
    if prompt.ids and usage.get("prompt_tokens", len(prompt.ids)) != len(prompt.ids):
        raise RunError(f"read a prompt of {len(prompt.ids)} tokens as {usage['prompt_tokens']}.")
    is_short = tokens is not None and tokens < request["max_tokens"]
    if completion.finish_reason == "length" and is_short:
        raise RunError(
            f"cut an answer off after {tokens} tokens, though gen_length is "
            f"{request['max_tokens']}. Its context or its own limit on tokens is too small."
        )
    text = _as_our_engine_spells(completion, served, stops)
    is_in_thought = text.lstrip().startswith(USUAL.opening) and not text[USUAL.answer_start(text) :]
    if stops and completion.finish_reason == "stop" and is_in_thought:
        raise RunError(
            "ended a reply while the model was thinking, where stop strings must not apply. Set "
            "task.thinking: true."
        )
    extras = {FIRST_TOKEN.column: completion.first_token or completion.latency}
    if acceptance := _acceptance_length(completion.details):
        extras[ACCEPTANCE.column] = acceptance
    return Generation(
        [],
        up_to_stop(text, stops),
        tokens or 0,
        [],
        completion.latency / concurrency,
        extras,
        used_seed=request["temperature"] > 0 or served.is_diffusion,
        missing_counts=COUNTS if tokens is None else MISSING_COUNTS,
        latency=completion.latency,
    )


def _as_our_engine_spells(completion: Completion, served: Served, stops: Sequence[str]) -> str:
    text = completion.text
    if shown := served.marking(stops):
        hidden = sorted(set(served.special_tokens) - set(shown), key=len, reverse=True)
        text = re.sub("|".join(map(re.escape, hidden)), "", text)
    if completion.reasoning:
        is_closed = text or completion.finish_reason != "length"
        text = USUAL.opening + completion.reasoning + (USUAL.closing if is_closed else "") + text
    return served.markers.as_usual(text)


def _acceptance_length(details: Mapping[str, Any]) -> float | None:
    """Return the tokens for each pass after the prompt's, from whichever engine replied."""
    if "predicted_n" in (timings := details.get("timings") or {}):
        after_first = timings["predicted_n"] - 1
        passes = after_first - timings.get("draft_n_accepted", 0)
        return float(max(after_first, 1) / max(passes, 1))
    vllm = (details.get("metrics") or {}).get("speculative_decoding") or {}
    sglang = (details.get("sglext") or {}).get("spec_tokens_details") or {}
    if passes := sglang.get("spec_verify_ct"):  # Its own length counts the prompt's token too.
        return float(1 + sglang["spec_num_correct_drafts"] / passes)
    return float(vllm["mean_acceptance_length"]) if vllm.get("num_spec_steps") else None
