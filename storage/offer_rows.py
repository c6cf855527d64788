"""Offers to rows and back. Lines of JSON are the quickest way across, in both directions."""

from collections.abc import Iterable, Sequence

import msgspec

from runfare.catalog.offer import Offer
from runfare.catalog.text import printable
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
    "rentable_until": "TIMESTAMPTZ",
    "url": "VARCHAR",
    "suspect": "VARCHAR",
    "second_hand": "BOOLEAN",
}
OFFER_TYPES = DETAIL_TYPES | {"usd_per_hour": "DOUBLE", "available": "BOOLEAN"}
OFFER_COLUMNS = ", ".join(OFFER_TYPES)
KEY = ("source", "provider", "sku", "gpu_count", "tier", "term_months", "region")

# What holds for the length of a span: the offer's identity and all that moves its cost or rank.
# The rest (its link, its host's end date, the wording of its label or of a doubt) changes in place.
SPAN_TERMS = f"""row({", ".join(KEY)}, usd_per_hour, available, coalesce(gpu, label), vram_gb, min_nodes, max_nodes,
    billing_seconds, minimum_seconds, disk_usd_per_gb_month, included_disk_gb, suspect IS NULL, second_hand)"""

# Selects an offer's columns from a column named `line`.
PARSED_LINE = f"unnest(from_json(line, '{msgspec.json.encode(OFFER_TYPES).decode()}'))"

_ENCODER = msgspec.json.Encoder()
_DECODER = msgspec.json.Decoder(Offer)


def json_lines(offers: Sequence[Offer]) -> str:
    try:
        return _ENCODER.encode_lines(offers).decode()
    except UnicodeEncodeError:  # half a surrogate pair in a provider's text
        return _ENCODER.encode_lines([_with_printable_text(offer) for offer in offers]).decode()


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


def _with_printable_text(offer: Offer) -> Offer:
    texts = {name: printable(value) for name, value in msgspec.structs.asdict(offer).items() if isinstance(value, str)}
    return msgspec.structs.replace(offer, **texts)
