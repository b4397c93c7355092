"""Finds installed fonts for the characters that matplotlib's own font lacks, such as Chinese."""

from functools import cache

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

_USUAL = "DejaVu Sans"


def fonts_for(text: str) -> tuple[list[str], str]:
    """The families to try in turn, and the characters that none of them has."""
    families = [_USUAL]
    missing = {sign for sign in text if sign != "\n"} - _signs(font_manager.findfont(_USUAL))
    # Not matplotlib's cached list, which would lack a font that was installed on our advice.
    paths = font_manager.findSystemFonts() if missing else []
    for path in sorted(paths, key=_plainest_first):
        if missing and (found := missing & _signs(path)):
            font_manager.fontManager.addfont(path)
            families.append(FT2Font(path).family_name)
            missing -= found
    return families, "".join(sign for sign in dict.fromkeys(text) if sign in missing)


def _plainest_first(path: str) -> tuple[bool, bool, str]:
    return "regular" not in path.lower(), "sans" not in path.lower(), path


@cache
def _signs(path: str) -> set[str]:
    """The characters that a font can draw as outlines."""
    try:
        font = FT2Font(path)
    except (OSError, RuntimeError):
        return set()
    is_usable = font.scalable and "lastresort" not in font.family_name.lower().replace(" ", "")
    return set(map(chr, font.get_charmap())) if is_usable else set()
