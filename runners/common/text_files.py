"""Turns the bytes of a user's file into text."""

import json
from pathlib import Path

from runners.common.errors import InputError

ENCODING_KEY = "task.encoding"


def decode_text(content: bytes, path: Path, encoding: str | None = None, option: str = "") -> str:
    """Decode UTF-8 or UTF-16, or else `encoding`, and end each line with LF.

    No other encoding is guessed. `option` is what the user sets to name one.
    """
    try:
        text = content.decode(encoding or json.detect_encoding(content))
    except LookupError:
        raise InputError(
            f"{option}: Unknown encoding '{encoding}'. One example is cp1252."
        ) from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        advice = f", or name its encoding with {option} (Excel's is often cp1252)" * bool(option)
        raise InputError(
            f"{path}:{line}: not {encoding or 'UTF-8 or UTF-16'} text. Save it as UTF-8{advice}."
        ) from None
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
