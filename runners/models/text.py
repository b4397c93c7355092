"""Between text and token ids: prompts going in, answers coming out."""

from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from runners.errors import InputError
from runners.models.checkpoint import VOCABULARY_FILES, Checkpoint


@dataclass(frozen=True)
class Answer:
    text: str
    tokens: int
    """How many tokens come before the first end-of-text, end-of-turn or stop string."""


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """It warns about model types and classes that it lacks, which we do not ask it for."""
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
    def __init__(self, backend: Any, framed: bool = False) -> None:
        """`framed` is for a model that was trained on text between markers, as [CLS] and [SEP]."""
        self.backend = backend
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
        cls, checkpoint: Checkpoint, class_name: str, framed: bool = False
    ) -> "Tokenizer | None":
        if not any(map(checkpoint.has, VOCABULARY_FILES)):
            return None
        import transformers

        try:
            with quiet_transformers():
                loader = getattr(transformers, class_name)
                return cls(
                    loader.from_pretrained(checkpoint.folder, trust_remote_code=False), framed
                )
        except Exception as error:  # the Rust library raises plain Exception
            raise InputError(
                f"Cannot read the tokenizer of '{checkpoint.source}': {error}"
            ) from None

    @property
    def has_chat_template(self) -> bool:
        return bool(self.backend.chat_template)

    def token_id(self, token: str) -> int | None:
        found: int | None = self.backend.get_added_vocab().get(token)
        return found

    def encode(self, prompt: str, chat: bool | None = None) -> list[int]:
        """`chat` makes the prompt one user turn; None does so if there is a chat template."""
        if chat and not self.has_chat_template:
            raise InputError("A chat prompt was asked for, but the model has no chat template.")
        opening = self.opening
        if chat is not False and self.has_chat_template:
            turn = {"role": "user", "content": prompt}
            # Qwen3 thinks unless told not to, and its drafters were trained without.
            prompt = self.backend.apply_chat_template(
                [turn], tokenize=False, add_generation_prompt=True, enable_thinking=False
            )
            opening = ()  # a template writes its own markers
        return [*opening, *self.backend.encode(prompt, add_special_tokens=False, verbose=False)]

    def decode(self, ids: Sequence[int]) -> str:
        options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        return str(self.backend.decode(ids, **options))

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
