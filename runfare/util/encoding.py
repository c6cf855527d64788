"""Text from bytes whose encoding is not declared."""

import io
import math
from collections.abc import Iterator
from typing import BinaryIO

from runfare.util.errors import InputError

# Without this limit, short Windows-1252 files are misread as other code pages.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_NOT_TEXT = "it is not text in UTF-8, UTF-16, UTF-32 or Windows-1252; save it as UTF-8"


def decode_text(data: bytes) -> str:
    """Reads UTF-8, UTF-16, UTF-32 or Windows-1252, and ends every line with a line feed."""
    return _tidy(data.decode(_encoding(data) or "ascii"))


def decode_blocks(file: BinaryIO, size: int) -> Iterator[str]:
    """`decode_text` for a file of any length. A block ends with its line, if that is within `size` more characters."""
    encoding = None
    file.seek(0)
    while not encoding and (sample := file.read(size)):
        encoding = _encoding(sample if b"\0" in sample else sample + file.readline(size))
    file.seek(0)
    text = io.TextIOWrapper(file, encoding or "ascii", newline="")
    try:
        while block := text.read(size):
            yield _tidy(block + text.readline(size))
    except UnicodeError:
        raise InputError(_NOT_TEXT) from None
    finally:
        if not file.closed:
            text.detach()


def _encoding(data: bytes) -> str | None:
    """None for plain ASCII."""
    if data.isascii() and b"\0" not in data:
        return None
    from charset_normalizer import from_bytes

    matches = from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf)
    # The library's best match, except that valid UTF-8 wins: it ranks short or symbol-heavy UTF-8 below mojibake.
    match = max(matches, key=lambda each: each.encoding == "utf_8" and b"\0" not in data, default=None)
    if match is None:
        raise InputError(_NOT_TEXT)
    return match.encoding


def _tidy(text: str) -> str:
    text = text.replace("\ufeff", "").rstrip("\x00\x1a")
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
