"""Hot Aisle's pricing page: a card for each size, priced per GPU. The lower rate above them is for old customers."""

import re
from collections.abc import Iterator

from bs4.element import Tag

from runfare.catalog.collection import Listing
from runfare.catalog.labels import GpuCatalog
from runfare.catalog.offer import Offer
from runfare.collector.documents import load_html, page_title
from runfare.collector.machines import Cloud, Machine, size
from runfare.collector.parsing import dollars, row
from runfare.collector.sections import is_shown, without_footnote_marks, words
from runfare.collector.source import Source, SourceError

PAGE = "https://hotaisle.xyz/pricing"
HOT_AISLE = Cloud(provider="hotaisle", url=PAGE, billing_seconds=60)

_SIZES_AND_GPU = re.compile(r"((?:\b\d{1,2}x\b[ ,&]*(?:and |or )?){1,6})((?:AMD )?MI\d{3}[A-Z]?)\b", re.IGNORECASE)
_FIGURES = r"((?:\d[\d.]{0,5} ?(?:[GT]B)? or ){0,5}\d[\d.]{0,5} ?(?:[GT]B)?) "
_RAM, _CORES, _DISK = (re.compile(_FIGURES + name) for name in ("(?:System )?RAM", "CPU Cores", "NVMe"))
_MINIMUM_TERM = re.compile(r"(\w+)[- ]months? minimum", re.IGNORECASE)
_NUMBER_WORDS = {"one": 1, "two": 2, "three": 3, "six": 6, "twelve": 12}


def parse(body: bytes, gpus: GpuCatalog) -> Listing:
    listing, titles = Listing(), without_footnote_marks(load_html(body)).find_all("h2")
    cards = [(title, card) for title in titles if _SIZES_AND_GPU.search(card := _card(title))]
    if not cards:
        raise SourceError(f"the page{page_title(body)} has no cards with a size and a GPU")
    if b"</body" not in body.lower() and not (_is_metal(cards[-1][0]) and _DISK.search(cards[-1][1])):
        raise SourceError("the page was cut short before the end of its last card")
    for title, card in cards:
        with row(listing, words(title)):
            listing.offers.extend(_offers(card, _is_metal(title), gpus))
    return listing


def _card(title: Tag) -> str:
    """The text from a heading to the end of the list of facts below it."""
    strings, facts = [], None
    for element in title.next_elements:
        if isinstance(element, Tag) and element.name == "h2":
            break
        if facts and not any(parent is facts for parent in element.parents):
            break
        if isinstance(element, Tag) and element.name == "ul":
            facts = facts or element
        elif is_shown(element):
            strings.append(words(element))
    return " ".join(strings) if facts else ""


def _is_metal(title: Tag) -> bool:
    kind = next(filter(is_shown, title.previous_elements), title)
    return "metal" in words(kind).casefold()


def _offers(card: str, is_metal: bool, gpus: GpuCatalog) -> Iterator[Offer]:
    [(sizes, label), *_] = _SIZES_AND_GPU.findall(card)
    prices = re.findall(r"\S*\$ ?[\d.,]+(?: ?/ ?\w+)*", card)
    if not all(re.search(r"/ ?GPU ?/ ?h", price, re.IGNORECASE) for price in prices):
        raise ValueError("the price is not for one GPU-hour")
    term = _MINIMUM_TERM.search(card)
    months = (_NUMBER_WORDS.get(term[1].casefold()) or float(term[1])) if term else 1 if is_metal else None
    counts = [int(count) for count in re.findall(r"\d+", sizes)]
    for position, count in enumerate(counts):
        ram_gb, vcpus, disk_gb = (_figure(name, card, position, len(counts)) for name in (_RAM, _CORES, _DISK))
        yield HOT_AISLE.offer(
            f"{label} {'bare metal' if is_metal else 'VM'}",
            Machine(gpus.match(label), count, local_disk_gb=disk_gb or 0, ram_gb=ram_gb, vcpus=vcpus),
            gpus,
            label=label,
            tier="reserved" if months else "on-demand",
            term_months=months,
            usd_per_hour=round(dollars(" ".join(prices)) * count, 9),
            max_disk_gb=disk_gb,
        )


def _figure(name: re.Pattern[str], card: str, position: int, sizes: int) -> float | None:
    """Figures joined by "or" follow the sizes, if there are as many. Of any other choice, the lowest counts."""
    found = name.search(card)
    choices = re.findall(r"([\d.]+) ?(TB)?", found[1]) if found else []
    figures = [size(figure, times=1000 if is_tb else 1) or 0 for figure, is_tb in choices]
    return (figures[position] if len(figures) == sizes else min(figures, default=0)) or None


SOURCE = Source.at(PAGE, parse, route="page")
