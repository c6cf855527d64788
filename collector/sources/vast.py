"""Vast.ai: a marketplace's keyless search, in which an offer is some GPUs of one host's machine.

Requests are rate limited. A reply holds the cheapest offers up to a cap, with no next page, so a full one omits large
machines and expensive GPUs. Narrower searches follow it: first for each GPU and size that it did not show, then, while
requests remain, for more offers of those that it did.
"""

import time
from asyncio import sleep
from collections import deque
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from runfare.catalog.collection import Listing, Rejection
from runfare.catalog.labels import GpuCatalog
from runfare.catalog.offer import Offer
from runfare.collector.documents import load_json
from runfare.collector.parsing import dig, flag, number, optional_number, records, row, text, whole
from runfare.collector.scope import joined, names_option, number_option
from runfare.collector.source import Context, Route, Source, SourceError

Sizes = tuple[int, int | None]  # the least and the most GPUs in an offer
ANY_SIZE: Sizes = (1, None)
SIZE_BANDS: tuple[Sizes, ...] = ((8, None), (4, 7), (2, 3), (1, 1))

API = "https://console.vast.ai/api/v0/bundles/"
REPLY_CAP = 64  # whatever `limit` says
REQUESTS_PER_MINUTE = 10
PAUSE_SECONDS = 0.8  # a burst gets a 429 even within the limit
CLOCK_SLACK = timedelta(minutes=10)
DRIVER_RESERVE_GB = 4  # ECC and the driver hide up to this much of a card's memory


class Search(Struct, frozen=True):
    names: tuple[str, ...]
    sizes: Sizes = ANY_SIZE
    sampled: bool = False  # an earlier reply showed the cheapest offer of each name at these sizes

    def filters(self) -> dict[str, object]:
        least, most = self.sizes
        by_name: dict[str, object] = {"gpu_name": {"in": self.names} if self.names[1:] else {"eq": self.names[0]}}
        if self.sizes == ANY_SIZE:
            return by_name
        return by_name | {"num_gpus": {"gte": least, "lte": most} if most else {"gte": least}}

    def __str__(self) -> str:
        least, most = self.sizes
        sizes = f"{least} or more" if most is None else str(least) if least == most else f"{least} to {most}"
        return f"{sizes} × {', '.join(self.names)}"


class SearchPlan:
    def __init__(self, names: Sequence[str], gpus: GpuCatalog) -> None:
        # Thousands of cheap gaming cards would fill every reply, so they are searched apart.
        gaming = tuple(name for name in names if _is_gaming_card(name, gpus))
        others = tuple(name for name in names if name not in gaming)
        self._waiting = [Search(group) for group in (others, gaming) if group]

    def take(self) -> Search | None:
        self._waiting.sort(key=lambda search: search.sampled)
        return self._waiting.pop(0) if self._waiting else None

    def narrow(self, search: Search, shown: Sequence[Offer]) -> None:
        """Plans what follows a search whose reply was cut off."""
        for sizes in SIZE_BANDS if search.sizes == ANY_SIZE else (search.sizes,):
            least, most = sizes
            labels = {offer.label for offer in shown if least <= offer.gpu_count <= (most or offer.gpu_count)}
            seen = tuple(name for name in search.names if name in labels)
            unseen = tuple(name for name in search.names if name not in labels)
            parts = [Search(unseen, sizes, search.sampled), Search(seen, sizes, sampled=True)]
            if sizes == search.sizes and not (seen and unseen):  # the same search again would show nothing new
                half = len(seen) // 2
                parts = [Search(names, sizes, sampled=True) for names in (seen[:half], seen[half:]) if half]
            self._waiting += [part for part in parts if part.names]

    def unseen(self) -> list[Search]:
        """The searches still waiting for GPUs and sizes of which no offer has been seen."""
        return [search for search in self._waiting if not search.sampled]


def _is_gaming_card(name: str, gpus: GpuCatalog) -> bool:
    card = gpus.by_id.get(gpus.match(name) or "")
    return card is not None and card.segment == "consumer"


async def fetch(context: Context) -> Listing:
    plan = SearchPlan(names_option(context, "gpus"), context.gpus)
    sent: deque[float] = deque(maxlen=REQUESTS_PER_MINUTE)
    parts: list[Listing] = []
    while len(parts) < number_option(context, "max_requests") and (search := plan.take()):
        await _wait_for_turn(sent)
        reply = load_json(await context.http.post(API, json=_request(search, context)))
        rows = _rows(reply)
        if len(rows) >= REPLY_CAP:
            plan.narrow(search, _read(rows, context.gpus).offers)
        elif reply.get("truncated"):
            raise SourceError(f"the reply says that it is truncated, at {len(rows)} offers")
        parts.append(_read([each for each in rows if _is_wanted(each, context)], context.gpus, context.now))
    missed = [Rejection(str(search), "not searched: raise max_requests and timeout") for search in plan.unseen()]
    return joined([*parts, Listing(rejected=missed)])


def parse(body: bytes, gpus: GpuCatalog) -> Listing:
    return _read(_rows(load_json(body)), gpus)


async def _wait_for_turn(sent: deque[float]) -> None:
    if sent:
        window_ends = sent[0] + 60 if len(sent) == sent.maxlen else 0
        await sleep(max(sent[-1], window_ends) + PAUSE_SECONDS - time.monotonic())
    sent.append(time.monotonic())


def _request(search: Search, context: Context) -> dict[str, object]:
    """Filtering at the server keeps unwanted hosts from filling the reply."""
    request = search.filters() | {
        "rentable": {"eq": True},
        "type": "on-demand",
        "order": [["dph_total", "asc"]],
        "limit": REPLY_CAP,
    }
    if context.settings.options["verified_only"]:
        request["verification"] = {"eq": "verified"}
    if countries := _countries(context):
        request["geolocation"] = {"in": countries}
    return request | {field: {"gte": least} for field, least in _minimums(context).items()}


def _is_wanted(each: object, context: Context) -> bool:
    if context.settings.options["verified_only"] and dig(each, "verification") != "verified":
        return False
    countries = _countries(context)
    if countries and str(dig(each, "geolocation")).rpartition(",")[2].strip() not in countries:
        return False
    figures = ((dig(each, field), least) for field, least in _minimums(context).items())
    return all(isinstance(figure, int | float) and figure >= least for figure, least in figures)


def _countries(context: Context) -> list[str]:
    return [code.upper() for code in names_option(context, "regions")]


def _minimums(context: Context) -> dict[str, float]:
    options = {"reliability": "min_reliability", "disk_space": "min_disk_gb"}
    return {field: least for field, key in options.items() if (least := number_option(context, key))}


def _rows(reply: object) -> list[Any]:
    said = dig(reply, "msg") or dig(reply, "message") or dig(reply, "error")
    return records(dig(reply, "offers"), f"offers: {str(said)[:200]}" if said else "offers")


def _read(rows: list[Any], gpus: GpuCatalog, now: datetime | None = None) -> Listing:
    listing = Listing()
    for each in rows:
        offer = None
        with row(listing, f"offer {dig(each, 'id')}"):
            if each.get("resource_type") in (None, "gpu"):
                offer = _offer(each, gpus, now)
                listing.offers += [] if each.get("is_bid") else [offer]
        with row(listing, f"offer {dig(each, 'id')} (spot)"):
            if offer and (bid := optional_number(each.get("min_bid"), "the lowest bid")):
                listing.offers.append(replace(offer, tier="spot", usd_per_hour=bid))
    return listing


def _offer(each: Any, gpus: GpuCatalog, now: datetime | None) -> Offer:
    label = text(each.get("gpu_name"), "the GPU's name")
    count = whole(each.get("num_gpus"), "the GPU count")
    reported_gb = _card_memory_gb(each, label, count, gpus)
    gpu = gpus.match(label, reported_gb)
    return Offer(
        provider="vast",
        # An offer's id changes as parts of the machine are rented; the machine's does not.
        sku=f"machine {each['machine_id']}" if each.get("machine_id") else f"offer {each['id']}",
        label=label,
        gpu=gpu,
        vram_gb=_nominal_gb(reported_gb, gpus.by_id[gpu].vram_gb if gpu else 0) if reported_gb else None,
        gpu_count=count,
        tier="on-demand" if each.get("hosting_type") == 1 else "community",
        region=text(each["geolocation"], "the place") if each.get("geolocation") else None,
        usd_per_hour=number(each.get("dph_base"), "the price"),  # dph_total adds a disk of Vast's choosing
        available=flag(each.get("rentable"), "rentable"),
        disk_usd_per_gb_month=optional_number(each.get("storage_cost"), "the disk price") or 0.0,
        max_disk_gb=optional_number(each.get("disk_space"), "the disk space"),
        rentable_until=_rentable_until(each, now),
        url="https://cloud.vast.ai/create/",
    )


def _card_memory_gb(each: Any, label: str, count: int, gpus: GpuCatalog) -> float | None:
    mib = optional_number(each.get("gpu_ram"), "the GPU memory")
    if not mib:
        return None
    gb = mib / 1024
    is_total = gpus.match(label, gb) is None and gpus.match(label, gb / count) is not None
    return gb / count if is_total else gb


def _nominal_gb(reported: float, datasheet: float) -> float:
    is_whole_card = 0 <= datasheet - reported <= min(DRIVER_RESERVE_GB, datasheet / 10)
    return datasheet if is_whole_card else float(round(reported))


def _rentable_until(each: Any, now: datetime | None) -> datetime | None:
    """`duration` is authoritative. `end_date` has no jitter, so it is used when the two agree."""
    stamp = optional_number(each.get("end_date"), "the end date")
    seconds = optional_number(each.get("duration"), "the duration")
    end = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=int(stamp)) if stamp else None
    if now is None or seconds is None:
        return end
    promised = now + timedelta(seconds=seconds)
    return end if end and abs(end - promised) < CLOCK_SLACK else promised


SOURCE = Source(routes=(Route("api", fetch),), parse=parse)
