"""Hyperstack's pricing page: on-demand and spot prices per GPU. Its reserved prices are floors with no term."""

import re
from collections.abc import Iterator

from bs4.element import PageElement, Tag

from runfare.catalog.collection import Listing
from runfare.catalog.labels import GpuCatalog
from runfare.catalog.offer import Offer, Tier
from runfare.collector.documents import load_html, page_title
from runfare.collector.machines import Cloud, Machine, size
from runfare.collector.parsing import dollars, row
from runfare.collector.sections import child_tags, is_shown, without_footnote_marks, words
from runfare.collector.source import Source, SourceError

PAGE = "https://www.hyperstack.cloud/gpu-pricing"
HYPERSTACK = Cloud(provider="hyperstack", url=PAGE, billing_seconds=60, disk_usd_per_gb_month=0.073)

_TITLES: dict[str, Tier] = {"on-demand gpu pricing": "on-demand", "spot vm pricing": "spot"}
_HEADINGS = ["h2", "h3", "h4"]
_FIRST_CELL = re.compile(r"GPU Model|(NVIDIA|AMD) .*", re.IGNORECASE)
_PRICE_HEADER = re.compile(r"hour|^spot")
_PCIE_UNLESS_SAID = re.compile(r"\b([AH]100)( NVLink)?$", re.IGNORECASE)  # NVLink here means bridged cards
# The page gives no machine sizes. These are the ones that Hyperstack's resellers list.
_WHOLE_BOARD = re.compile(r"SXM|NVLink", re.IGNORECASE)
_CARD_COUNTS = (1, 2, 4, 8)

Cells = dict[str, str]  # by header, in lower case


def parse(body: bytes, gpus: GpuCatalog) -> Listing:
    headings = without_footnote_marks(load_html(body)).find_all(_HEADINGS)
    titles = {_TITLES[name]: each for each in reversed(headings) if (name := words(each).casefold()) in _TITLES}
    if "on-demand" not in titles:
        raise SourceError(f"the page{page_title(body)} has no section 'On-Demand GPU Pricing'")
    if b"</body" not in body.lower() and not any("CPU" in words(each) for each in headings):
        raise SourceError("the page was cut short: the section that follows its GPU prices is missing")
    listing, hosts = Listing(), dict[str, Cells]()
    for tier in [tier for tier in _TITLES.values() if tier in titles]:
        headers, *rows = list(_rows(titles[tier])) or [[]]
        prices = [header for header in map(str.casefold, headers) if _PRICE_HEADER.search(header)]
        if len(prices) != 1:
            raise SourceError(f"the {tier} section has no single column of hourly prices")
        for line in rows:
            with row(listing, f"{line[0]} ({tier})"):
                if len(line) != len(headers):
                    raise ValueError("its cells do not line up with the headers")
                cells = dict(zip(map(str.casefold, headers), line, strict=True))
                name = _PCIE_UNLESS_SAID.sub(r"\1 PCIe\2", cells["gpu model"])
                facts = hosts.setdefault(name, cells)  # only the on-demand section describes the machines
                listing.offers.extend(_offers(name, cells["gpu model"], facts, tier, cells[prices[0]], gpus))
    return listing


def _rows(title: Tag) -> Iterator[list[str]]:
    """The table is made of `div`s: a row is the nearest group of cells around a GPU's name."""
    for element in title.next_elements:
        if isinstance(element, Tag) and element.name in _HEADINGS:
            return
        if is_shown(element) and _FIRST_CELL.fullmatch(words(element)):
            yield _cells_around(element)


def _cells_around(element: PageElement) -> list[str]:
    groups = (cells for parent in element.parents if len(cells := child_tags(parent)) > 1)
    return [words(cell) for cell in next(groups, [element])]


def _offers(name: str, label: str, facts: Cells, tier: Tier, price: str, gpus: GpuCatalog) -> Iterator[Offer]:
    if re.search("from|contact", price, re.IGNORECASE):
        raise ValueError(f"the price is not a fixed one: {price[:40]!r}")
    vram_gb = size(facts.get("vram (gb)"))
    gpu = gpus.match(name, vram_gb)
    is_card = gpu is not None and (gpus.by_id[gpu].link == "PCIe" or "PCIE" in gpu or gpu.startswith("RTX"))
    counts = (8,) if _WHOLE_BOARD.search(name) else _CARD_COUNTS if is_card else ()
    for count in counts or (1,):
        ram_gb, vcpus = (size(facts.get(key), times=count) for key in ("max ram (gb) per gpu", "max pcpus per gpu"))
        machine = Machine(gpu, count, vram_gb=vram_gb, ram_gb=ram_gb, vcpus=vcpus)
        total = round(dollars(price) * count, 9)
        yield HYPERSTACK.offer(name, machine, gpus, label=label, tier=tier, usd_per_hour=total, size_known=bool(counts))


SOURCE = Source.at(PAGE, parse, route="page")
