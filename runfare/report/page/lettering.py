"""How much room text takes in a chart, where no browser is at hand to measure it."""

from functools import lru_cache

from runfare.catalog.text import printable

FONT_SIZE = 11.0  # the style sheet only ever draws it smaller
LINE = 13.0

# Shares of the font size, rounded up from Arial, which the style sheet asks for.
_WIDTHS = (
    dict.fromkeys(map(chr, range(32, 127)), 0.6)
    | dict.fromkeys(" .,:;!'|/ijlftI", 0.3)
    | dict.fromkeys("-()r", 0.35)
    | dict.fromkeys("0123456789$¢abdeghnopquL", 0.57)
    | dict.fromkeys("cksvxyz", 0.51)
    | dict.fromkeys("ABEFKPSTVXYZ&", 0.68)
    | dict.fromkeys("CDGHNOQRUw", 0.78)
    | dict.fromkeys("MWm%@", 1.02)
    | {"×": 0.6, "M": 0.85, "m": 0.85}
)
_UNKNOWN_WIDTH = 1.3  # room for an ideograph or an emoji
_BOLD = 1.1


@lru_cache(maxsize=4096)
def text_width(text: str, bold: bool = False) -> float:
    return sum(_WIDTHS.get(letter, _UNKNOWN_WIDTH) for letter in text) * FONT_SIZE * (_BOLD if bold else 1)


def shorten(text: str, room: float, bold: bool = False) -> str:
    """The text, cut with an ellipsis if it is wider than the room."""
    text = printable(text[: int(room)])
    if text_width(text, bold) <= room:
        return text
    while text and text_width(text + "…", bold) > room:
        text = text[:-1]
    return text.rstrip() + "…"
