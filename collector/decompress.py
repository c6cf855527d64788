"""Decompressing a reply, with a cap on its size and a check that it is whole. httpx has neither."""

import zlib

from runfare.collector.documents import MIB, check_size
from runfare.collector.source import SourceError

_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_MAX_LAYERS = 2  # a gzipped file may be compressed again on its way
_MAX_MEMBERS = 100


def decompressed(body: bytes, encoding: str = "") -> bytes:
    """Gzip is known by its first bytes, since some servers send it unannounced."""
    names = {name.strip() for name in encoding.lower().split(",")}
    if unreadable := names & {"br", "zstd", "compress"}:
        raise SourceError(f"the reply is compressed with {unreadable.pop()}, which was not asked for")
    if "deflate" in names:
        body = _inflated(body)
    for _ in range(_MAX_LAYERS):
        if body.startswith(_GZIP_MAGIC):
            body = _inflated(body)
    check_size(body)
    return body


def _inflated(packed: bytes) -> bytes:
    body = bytearray()
    for _ in range(_MAX_MEMBERS):
        packed = _inflate_member(packed, body)
        if not packed.startswith(_GZIP_MAGIC):
            return bytes(body)
    raise SourceError(f"the compressed reply has more than the limit of {_MAX_MEMBERS} parts")


def _inflate_member(packed: bytes, body: bytearray) -> bytes:
    """Adds one gzip member to the body, and returns what follows it."""
    inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
    while not inflater.eof:
        try:
            piece = inflater.decompress(packed, 4 * MIB)
        except zlib.error:
            raise SourceError("the compressed reply is damaged") from None
        if not piece and not inflater.eof:
            raise SourceError("the compressed reply was cut short")
        body += piece
        check_size(body)
        packed = inflater.unconsumed_tail
    return inflater.unused_data
