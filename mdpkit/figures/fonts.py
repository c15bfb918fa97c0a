"""Finds installed fonts for letters that matplotlib's own lacks, such as Chinese ones."""

from functools import cache

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

MAIN = "DejaVu Sans"


def _lacking(path: str, letters: frozenset[str]) -> frozenset[str]:
    try:
        font = FT2Font(path)
        return frozenset(letter for letter in letters if not (font.scalable and font.get_char_index(ord(letter))))
    except (OSError, RuntimeError):
        return letters


def _preference(path: str) -> tuple[bool, bool, str]:
    name = path.lower()
    return any(word in name for word in ("bold", "black", "light", "thin", "lastresort")), "serif" in name, name


@cache
def families_for(letters: frozenset[str]) -> tuple[list[str], frozenset[str]]:
    """The families to fall back on in turn, and the letters that none of them has."""
    families = [MAIN]
    missing = _lacking(font_manager.findfont(MAIN), letters)
    # The system is asked, since matplotlib's own list lacks any font that was installed after it.
    for path in sorted(font_manager.findSystemFonts() if missing else (), key=_preference):
        if (left := _lacking(path, missing)) != missing:
            font_manager.fontManager.addfont(path)
            families.append(FT2Font(path).family_name)
            if not (missing := left):
                break
    return families, missing
