"""Text from bytes whose encoding is not declared."""

import math

from runfare.util.errors import InputError

# Without this limit, short Windows-1252 files are misread as other code pages.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]


def decode_text(data: bytes) -> str:
    """Reads UTF-8, UTF-16, UTF-32 or Windows-1252, and ends every line with a line feed."""
    from charset_normalizer import from_bytes

    matches = from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf)
    # The library's best match, except that valid UTF-8 wins: it ranks short or symbol-heavy UTF-8 below mojibake.
    match = max(matches, key=lambda each: each.encoding == "utf_8" and b"\0" not in data, default=None)
    if match is None:
        raise InputError("it is not text in UTF-8, UTF-16, UTF-32 or Windows-1252; save it as UTF-8")
    text = str(match).replace("\ufeff", "").rstrip("\x00\x1a")
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
