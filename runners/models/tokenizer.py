"""Between text and token ids: prompts going in, answers coming out."""

import re
from bisect import bisect_right
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from runners.common.errors import InputError
from runners.common.stops import first_stop
from runners.models.checkpoint import VOCABULARY_FILES, Checkpoint
from runners.models.thinking import USUAL, ThinkingMarkers, thinking_markers

Messages = Sequence[Mapping[str, str]]
"""The turns of a chat, each with a `role` and `content`."""
ANSWER_VERSION = 2
"""Raise it when `Tokenizer.answer` changes. Stored token ids are then read again."""


@dataclass(frozen=True)
class Answer:
    text: str
    tokens: int
    """How many tokens come before the first end-of-text, end-of-turn or stop string."""


class PromptFormat(NamedTuple):
    """The options of `Tokenizer.encode`."""

    chat: bool | None = None
    add_bos_token: bool | None = None
    thinking: bool = False


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Silence its warnings about model types and classes that we do not ask it for."""
    from transformers import logging

    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


class Tokenizer:
    def __init__(
        self,
        backend: Any,
        framed: bool = False,
        adds_bos: bool = False,
        marks_no_thinking: bool = True,
    ) -> None:
        """Wrap a checkpoint's tokenizer.

        `framed` is for a model that was trained on text between markers, as [CLS] and [SEP].
        `adds_bos` is the flag `add_bos_token` of tokenizer_config.json, which transformers drops.
        Without `marks_no_thinking`, the template gets `enable_thinking` only when it is true.
        """
        self.backend, self.adds_bos = backend, adds_bos
        self.marks_no_thinking = marks_no_thinking
        self.opening: tuple[int, ...] = ()
        self.closing: tuple[int, ...] = ()
        if framed:
            marked = backend("a", return_special_tokens_mask=True)
            ids, added = marked["input_ids"], marked["special_tokens_mask"]
            self.opening = tuple(ids[: added.index(0)])
            if not self.has_chat_template:
                self.closing = tuple(ids[len(ids) - added[::-1].index(0) :])

    @classmethod
    def load(
        cls,
        checkpoint: Checkpoint,
        class_name: str,
        framed: bool = False,
        marks_no_thinking: bool = True,
    ) -> "Tokenizer | None":
        if not any(map(checkpoint.has, VOCABULARY_FILES)):
            return None
        import transformers

        folder = checkpoint.folder_with(*VOCABULARY_FILES)
        config = checkpoint.read_json("tokenizer_config.json", optional=True)
        try:
            with quiet_transformers():
                loader = getattr(transformers, class_name)
                backend = loader.from_pretrained(folder, trust_remote_code=False)
                return cls(backend, framed, config.get("add_bos_token") is True, marks_no_thinking)
        except Exception as error:  # the Rust library raises plain Exception
            raise InputError(
                f"Cannot read the tokenizer of '{checkpoint.source}': {error}"
            ) from None

    @property
    def has_chat_template(self) -> bool:
        return bool(self.backend.chat_template)

    @cached_property
    def chats_by_default(self) -> bool:
        """Whether it has a template, and knows its markers. LLaDA-8B-Base does not know them."""
        if not self.has_chat_template:
            return False
        markers = set(re.findall(r"<\|\w+\|>", self._as_chat("", thinking=False)))
        return all(len(self._ids(marker)) == 1 or self.token_id(marker) for marker in markers)

    @cached_property
    def markers(self) -> ThinkingMarkers:
        return thinking_markers(self.backend)

    @cached_property
    def always_thinks(self) -> bool:
        """Whether its chat template opens a thought even when it is asked not to."""
        prompt = self._as_chat("", thinking=False) if self.has_chat_template else ""
        return self.markers.as_usual(prompt).rstrip().endswith(USUAL.opening)

    @cached_property
    def _can_think(self) -> bool:
        signs = "enable_thinking", *self.markers
        return any(sign in str(self.backend.chat_template) for sign in signs)

    @cached_property
    def drops_first_space(self) -> bool:
        """Whether a text that is decoded on its own loses its first space, as in SentencePiece."""
        ids = self._ids("a a")[len(self._ids("a")) :]
        return self._continuation(ids) != self.decode(ids)

    def reads_plainly(self, stops: Sequence[str]) -> bool:
        """Say whether `answer` spells every text as `decode` does, up to where it ends."""
        sought = (*self.markers, *stops)
        has_special = any(t in text for t in self._special_tokens.values() for text in sought)
        return not (has_special or self.drops_first_space or self.markers != USUAL)

    def token_id(self, token: str) -> int | None:
        found: int | None = self.backend.get_added_vocab().get(token)
        return found

    def encode(
        self,
        prompt: str | Messages,
        chat: bool | None = None,
        add_bos_token: bool | None = None,
        thinking: bool = False,
    ) -> list[int]:
        """Tokenize a prompt. `chat` makes a text one user turn. None lets the model choose."""
        chat = self.chats_by_default if chat is None else chat
        if not chat and not isinstance(prompt, str):
            raise InputError(
                "A prompt of several messages needs a model with a chat template, and chat: true."
            )
        if chat and not self.has_chat_template:
            raise InputError("A chat prompt was asked for, but the model has no chat template.")
        if thinking and not (chat and self._can_think):
            raise InputError(
                "thinking needs a chat prompt, and a template with enable_thinking or with "
                "thinking markers."
            )
        # A template writes its own markers.
        ids = self._ids(self._as_chat(prompt, thinking) if chat else str(prompt))
        if not (self.adds_opening(chat) if add_bos_token is None else add_bos_token):
            return ids
        if not self.opening and self.backend.bos_token_id is None:
            raise InputError("add_bos_token is true, but the tokenizer has no bos_token.")
        opening = list(self.opening or [self.backend.bos_token_id])
        return ids if chat and ids[: len(opening)] == opening else opening + ids

    def adds_opening(self, chat: bool) -> bool:
        """Say whether a prompt starts by default with an opening token such as BOS or [CLS]."""
        has_bos = self.adds_bos and self.backend.bos_token_id is not None
        return not chat and (bool(self.opening) or has_bos)

    def split_off(self, text: str, count: int) -> tuple[str, str] | None:
        """`text` before its last `count` tokens, and those tokens as an answer would spell them.

        None if no text gives just the earlier tokens, as when the cut falls inside a character.
        """
        whole = self.backend(
            text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )
        ids = whole["input_ids"]
        start = text[: whole["offset_mapping"][-count - 1][1]]
        return (
            (start, self._continuation(ids[-count:])) if self._ids(start) == ids[:-count] else None
        )

    def count(self, text: str) -> int:
        return len(self._ids(text))

    def _ids(self, text: str) -> list[int]:
        return list(self.backend.encode(text, add_special_tokens=False, verbose=False))

    def _as_chat(self, prompt: str | Messages, thinking: bool) -> str:
        from jinja2 import TemplateError

        turns = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt)
        is_begun = turns[-1]["role"] == "assistant"
        options = {"tokenize": False, "add_generation_prompt": not is_begun}
        options["continue_final_message"] = is_begun
        if thinking or self.marks_no_thinking:
            options["enable_thinking"] = thinking
        try:
            text = str(self.backend.apply_chat_template(turns, **options))
        except TemplateError as error:
            raise InputError(f"The model's chat template refuses these messages: {error}") from None
        if any(turn["role"] == "system" and turn["content"].strip() not in text for turn in turns):
            raise InputError("The model's chat template would leave out the system message.")
        return text

    def decode(self, ids: Sequence[int]) -> str:
        options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        return str(self.backend.decode(ids, **options))

    def completes_stop(
        self, earlier: Sequence[int], new: Sequence[int], stops: Sequence[str]
    ) -> bool:
        """Say whether the tokens `new` complete a stop string, outside the model's thinking."""
        # A token is at least a byte. One more is read, since the first may lose its leading space.
        reach = max(len(stop.encode()) for stop in stops) + 1
        end = self._continuation([*earlier[-reach:], *new], stops)
        if not any(stop in end for stop in stops):
            return False
        return self._first_stop(self._continuation([*earlier, *new], stops), stops) is not None

    def spell(self, token: int) -> str:
        """Return one token's text, with its leading space, and even if it is a special one."""
        return self._spell_after_text([token], skips_special=False)

    def answer(self, ids: Sequence[int], end_ids: Collection[int], stops: Sequence[str]) -> Answer:
        """Read the tokens that follow a prompt, up to an end token or a stop string."""
        ids = ids[: answer_length(ids, end_ids)]
        text = self._continuation(ids, stops)
        if (cut := self._first_stop(text, stops)) is None:
            return Answer(self.markers.as_usual(text), len(ids))
        prefixes = range(1, len(ids) + 1)
        count = bisect_right(prefixes, cut, key=lambda n: len(self._continuation(ids[:n], stops)))
        return Answer(self.markers.as_usual(text[:cut]), count)

    def _first_stop(self, text: str, stops: Sequence[str]) -> int | None:
        return first_stop(text, stops, self.markers.answer_start(text))

    def _continuation(self, ids: Sequence[int], stops: Sequence[str] = ()) -> str:
        """Spell tokens that follow a prompt. Only special tokens that mark something are kept."""
        special, sought = self._special_tokens, (*self.markers, *stops)
        kept = {t for t in special.keys() & ids if any(special[t] in text for text in sought)}
        if not kept:
            return self._spell_after_text(ids, skips_special=True)
        shown = [token for token in ids if token in kept or token not in special]
        return self._spell_after_text(shown, skips_special=False)

    def _spell_after_text(self, ids: Sequence[int], skips_special: bool) -> str:
        # Some tokenizers drop the space that starts a text, so these follow another token.
        options = {"skip_special_tokens": skips_special, "clean_up_tokenization_spaces": False}
        start, both = (
            str(self.backend.decode(tokens, **options))
            for tokens in (self._any_word, [*self._any_word, *ids])
        )
        return both.removeprefix(start)

    @cached_property
    def _any_word(self) -> list[int]:
        return self._ids("a")[-1:]

    @cached_property
    def _special_tokens(self) -> dict[int, str]:
        added = self.backend.added_tokens_decoder.items()
        return {number: token.content for number, token in added if token.special}


def answer_length(ids: Sequence[int], end_ids: Collection[int]) -> int:
    return next((i for i, token in enumerate(ids) if token in end_ids), len(ids))
