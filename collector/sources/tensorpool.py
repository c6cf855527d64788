"""TensorPool's pricing page: an advertisement that sets its prices per GPU beside competitors'."""

import re

from runfare.catalog.collection import Listing
from runfare.catalog.labels import GpuCatalog
from runfare.collector.documents import load_html, page_title
from runfare.collector.machines import Cloud, Machine
from runfare.collector.parsing import dollars, row
from runfare.collector.sections import is_shown, words
from runfare.collector.source import Source, SourceError

PAGE = "https://tensorpool.dev/pricing"
TENSORPOOL = Cloud(provider="tensorpool", url=PAGE)
# Its prices for Lambda were well out of date on the day of the recording, so its own may be too.
ADVERTISED = "it is from an advertisement that is not kept up to date"

_HEADINGS = ("h2", "h3")
_LINE = re.compile(r"(.+?) [-–—] (.*)")


def parse(body: bytes, gpus: GpuCatalog) -> Listing:
    listing = Listing()
    for label, price in _own_card(body):
        with row(listing, label):
            if label != "CPU" and price != "N/A":
                machine = Machine(gpus.match(label), 1)
                listing.offers.append(
                    TENSORPOOL.offer(
                        label, machine, gpus, usd_per_hour=dollars(price), size_known=False, suspect=ADVERTISED
                    )
                )
    return listing


def _own_card(body: bytes) -> list[tuple[str, str]]:
    """The GPUs and prices between TensorPool's name and the next company's."""
    titles = [title for title in load_html(body).find_all(_HEADINGS) if words(title).casefold() == "tensorpool"]
    for title in titles:
        lines = []
        for element in title.next_elements:
            if getattr(element, "name", None) in _HEADINGS:
                break
            is_start = is_shown(element) and re.search(r"\S [-–—]( |$)", words(element))
            if is_start and element.parent and (line := _LINE.fullmatch(words(element.parent))):
                lines.append((line[1], line[2]))
        else:
            if b"</body" not in body.lower() and b"/hr" not in body:
                raise SourceError("the page was cut short inside TensorPool's prices")
        if lines:
            return lines
    raise SourceError(f"the page{page_title(body)} has no card of TensorPool's prices")


SOURCE = Source.at(PAGE, parse, route="page")
