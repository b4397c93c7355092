"""Compares an output with a reference as text."""

import re
import unicodedata
from collections.abc import Sequence

_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014\u2212\u3002", "''\"\"---.")
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
# Scripts that put no space between words or, as Korean, none before a word's particles.
_UNSPACED = (
    "CJK",
    "IDEOGRAPHIC",
    "HIRAGANA",
    "KATAKANA",
    "HANGUL",
    "THAI",
    "LAO",
    "KHMER",
    "MYANMAR",
    "TIBETAN",
    "HALFWIDTH",
)
_HAN_NUMERALS = (
    "\u96f6\u4e00\u4e8c\u4e09\u56db\u4e94\u516d\u4e03\u516b\u4e5d\u5341\u767e\u5343\u4e07\u4ebf"
)


def plain(text: str) -> str:
    """Return the text, apart from case, spacing, typography and a final full stop."""
    text = unicodedata.normalize("NFC", text).translate(_FULL_WIDTH | _TYPOGRAPHY).casefold()
    return " ".join(text.split()).removesuffix(".")


def same_text(output: str, reference: str) -> bool:
    return plain(output) == plain(reference)


def contains(output: str, reference: str) -> bool:
    """Look for whole words and whole numbers: 5 is not in 15, 0.5, 5,000 or -5."""
    text, wanted = f" {plain(output)} ", plain(reference) or reference
    before, after = r"(?<!\d[.,](?=\d))(?!(?<=[-.])\d)", r"(?!(?<=\d)[.,]\d)"
    return any(
        not _joins(text[found.start() - 1], wanted[0])
        and not _joins(text[found.start() + len(wanted)], wanted[-1])
        for found in re.finditer(f"{before}(?={re.escape(wanted)}{after})", text)
    )


def rouge_l(output: str, references: Sequence[str]) -> float:
    """ROUGE-L's F-measure against the nearest reference, with no stemming."""
    from rouge_score.rouge_scorer import RougeScorer

    scorer = RougeScorer(["rougeL"], tokenizer=_Words())
    return float(scorer.score_multi(references, output)["rougeL"].fmeasure)


def chrf(output: str, references: Sequence[str]) -> float:
    """Return one output's chrF at sacreBLEU's defaults, from 0 to 1."""
    from sacrebleu.metrics.chrf import CHRF

    composed = [unicodedata.normalize("NFC", text) for text in (output, *references)]
    return float(CHRF().sentence_score(composed[0], composed[1:]).score) / 100


class _Words:
    """Splits ASCII as rouge-score does, but keeps the other scripts, which that would drop."""

    def tokenize(self, text: str) -> list[str]:
        spaced = (
            " " if not _is_letter(c) else f" {c} " if _is_unspaced(c) else c
            for c in unicodedata.normalize("NFC", text).lower()
        )
        return "".join(spaced).split()


def _is_letter(character: str) -> bool:
    return character.isalnum() or unicodedata.category(character).startswith("M")


def _is_unspaced(character: str) -> bool:
    return unicodedata.name(character, "").startswith(_UNSPACED)


def _joins(neighbour: str, edge: str) -> bool:
    """Say whether a character beside a match makes it part of a longer word or number."""
    if neighbour in _HAN_NUMERALS and edge in _HAN_NUMERALS:
        return True
    return _is_letter(neighbour) and not _is_unspaced(neighbour) and not _is_unspaced(edge)
