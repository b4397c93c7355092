"""Between text and token ids: prompts going in, answers coming out."""

import re
from bisect import bisect_right
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from runners.common.errors import InputError
from runners.models.checkpoint import VOCABULARY_FILES, Checkpoint

Messages = Sequence[Mapping[str, str]]
"""The turns of a chat, each with a `role` and `content`."""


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
        if thinking and not (chat and "enable_thinking" in str(self.backend.chat_template)):
            raise InputError("thinking needs a chat prompt, and a template with enable_thinking.")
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
        return (start, self.decode(ids[-count:])) if self._ids(start) == ids[:-count] else None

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
        """Say whether the tokens `new` complete a stop string.

        It reads only the end of `earlier`.
        """
        # A token is at least a byte. One more is read, since the first may lose its leading space.
        reach = max(len(stop.encode()) for stop in stops) + 1
        text = self.decode([*earlier[-reach:], *new])
        return any(stop in text for stop in stops)

    def spell(self, token: int) -> str:
        """Return one token's text, with its leading space, and even if it is a special one."""
        options = {"skip_special_tokens": False, "clean_up_tokenization_spaces": False}
        # Some tokenizers drop the space that starts a text, so it is spelled after another token.
        before = self._ids("a")[-1:]
        start, both = (
            str(self.backend.decode(ids, **options)) for ids in (before, [*before, token])
        )
        return both.removeprefix(start)

    def answer(self, ids: Sequence[int], end_ids: Collection[int], stops: Sequence[str]) -> Answer:
        ids = ids[: answer_length(ids, end_ids)]
        text = self.decode(ids)
        cut = min((text.index(stop) for stop in stops if stop in text), default=None)
        if cut is None:
            return Answer(text, len(ids))
        prefixes = range(1, len(ids) + 1)
        return Answer(
            text[:cut], bisect_right(prefixes, cut, key=lambda n: len(self.decode(ids[:n])))
        )


def answer_length(ids: Sequence[int], end_ids: Collection[int]) -> int:
    return next((i for i, token in enumerate(ids) if token in end_ids), len(ids))
