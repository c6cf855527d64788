"""Damaging a DuckDB file as a disk would: in place, with its modification time unchanged."""

import os

import duckdb

_HEADERS, _BLOCK = 12288, 262144


def blocks(path):
    return range((path.stat().st_size - _HEADERS) // _BLOCK)


def block_of(path, table):
    with duckdb.connect(path, read_only=True) as db:
        ((block,),) = db.sql(f"SELECT max(block_id) FROM pragma_storage_info('{table}')").fetchall()
    assert block >= 0, f"{table} is too small to have a block"
    return block


def spoil(path, block, content=None, at=500):
    """Without `content`, one byte is inverted."""
    before, offset = path.stat(), _HEADERS + block * _BLOCK + at
    with path.open("r+b") as file:
        os.pwrite(file.fileno(), content or bytes([os.pread(file.fileno(), 1, offset)[0] ^ 255]), offset)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
