"""Offers to rows and back. Lines of JSON are the quickest way across, in both directions."""

from collections.abc import Iterable, Sequence
from hashlib import blake2b

import msgspec

from runfare.catalog.offer import Offer
from runfare.storage.database import Database, Params

# In the order of internal.offers.
DETAIL_TYPES = {
    "source": "VARCHAR",
    "provider": "VARCHAR",
    "sku": "VARCHAR",
    "label": "VARCHAR",
    "gpu": "VARCHAR",
    "vram_gb": "DOUBLE",
    "gpu_count": "INTEGER",
    "max_nodes": "INTEGER",
    "tier": "VARCHAR",
    "term_months": "DOUBLE",
    "region": "VARCHAR",
    "min_nodes": "INTEGER",
    "billing_seconds": "BIGINT",
    "minimum_seconds": "BIGINT",
    "disk_usd_per_gb_month": "DOUBLE",
    "included_disk_gb": "DOUBLE",
    "max_disk_gb": "DOUBLE",
    "rentable_until": "TIMESTAMPTZ",
    "url": "VARCHAR",
    "suspect": "VARCHAR",
    "second_hand": "BOOLEAN",
}
OFFER_TYPES = DETAIL_TYPES | {"usd_per_hour": "DOUBLE", "available": "BOOLEAN"}
OFFER_COLUMNS = ", ".join(OFFER_TYPES)
KEY = ("source", "provider", "sku", "gpu_count", "tier", "term_months", "region")

# What holds for the length of a span: the offer's identity and all that moves its cost or rank.
# The rest (its link, its host's end date and free disk, the wording of its label or of a doubt) changes in place.
SPAN_TERMS = f"""row({", ".join(KEY)}, usd_per_hour, available, coalesce(gpu, label), vram_gb, min_nodes, max_nodes,
    billing_seconds, minimum_seconds, disk_usd_per_gb_month, included_disk_gb, suspect IS NULL, second_hand)"""

_STRUCTURE = msgspec.json.encode(OFFER_TYPES).decode()
_DECODER = msgspec.json.Decoder(Offer)


def stage_offers(db: Database, table: str, offers: Sequence[Offer], **beside: tuple[str, Sequence[object]]) -> None:
    """Make a temporary table of offers. Each keyword adds a column: its type, and a value for each offer."""
    added = "".join(f", unnest(from_json(${name}, '[\"{kind}\"]')) AS {name}" for name, (kind, _) in beside.items())
    db.execute(
        f"""
        CREATE OR REPLACE TEMP TABLE {table} AS
        SELECT unnest(from_json(line, '{_STRUCTURE}')), * EXCLUDE (line)
        FROM (SELECT unnest(string_split($lines, chr(10))) AS line{added}) WHERE line <> ''
        """,
        {"lines": msgspec.json.Encoder().encode_lines(offers).decode()}
        | {name: msgspec.json.encode(values).decode() for name, (_, values) in beside.items()},
    )


def by_fingerprint(offers: Sequence[Offer]) -> dict[int, Offer]:
    """Under a 64-bit digest of all their fields, which is the same in every process."""
    pack, cells = msgspec.msgpack.Encoder().encode, msgspec.structs.astuple
    digests = b"".join([blake2b(pack(cells(offer)), digest_size=8).digest() for offer in offers])
    return dict(zip(memoryview(digests).cast("Q"), offers, strict=True))


def read_offers(db: Database, query: str, params: Params = ()) -> list[Offer]:
    """The rows of a query that has an offer's columns, in its order."""
    rows = db.rows(
        f"""
        SELECT to_json(offer)::VARCHAR FROM (
            SELECT * REPLACE (
                strftime(make_timestamp(epoch_us(rentable_until)), '%Y-%m-%dT%H:%M:%S.%fZ') AS rentable_until,
                coalesce(included_disk_gb, 0) AS included_disk_gb
            )
            FROM (SELECT {OFFER_COLUMNS} FROM ({query}))
        ) AS offer
        """,
        params,
    )
    return [_DECODER.decode(line) for (line,) in rows]


def same(columns: Iterable[str], left: str, right: str) -> str:
    """A join condition under which null equals null."""
    return " AND ".join(f"{left}.{column} IS NOT DISTINCT FROM {right}.{column}" for column in columns)
