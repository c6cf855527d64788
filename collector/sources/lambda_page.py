"""Reading Lambda's pricing page by its headings and tab labels, since ids and class names change with each build."""

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from runfare.catalog.collection import Listing
from runfare.catalog.labels import GpuCatalog
from runfare.catalog.offer import HOURS_PER_MONTH, Offer
from runfare.collector.documents import load_html, page_title
from runfare.collector.parsing import dollars, row, text
from runfare.collector.source import SourceError
from runfare.collector.sources.lambda_offers import cluster, instance, match_gpu, memory_gb

if TYPE_CHECKING:
    from bs4 import Tag

Cells = dict[str, str]  # by the column's meaning

_COLUMNS = {
    "price": re.compile(r"gpu ?(/|per|-)? ?(hr|hour)"),
    "vram": re.compile(r"vram|gpu memory"),
    "vcpus": re.compile(r"cpus?\b"),
    "storage": re.compile(r"storage"),
    "term": re.compile(r"duration|\bterm\b|commitment"),
    "count": re.compile(r"gpu count|^gpus$"),
    "name": re.compile(r"^(plan|gpu|name|model)$"),
}
_SIZE_TAB = re.compile(r"(\d{1,3}) ?(?:[x×](?: GPUs?)?|GPUs?)", re.IGNORECASE)
_HOURS = {"day": 24, "week": 168, "month": HOURS_PER_MONTH, "year": 12 * HOURS_PER_MONTH}
_TERM = re.compile(rf"(\d{{1,3}})\+?(?: ?(?:[-–—]|to) ?\d+)? ?({'|'.join(_HOURS)})", re.IGNORECASE)
_NO_PUBLIC_PRICE = re.compile(r"[-–—]|n/a|(contact|talk to)\D*", re.IGNORECASE)
# The API's type names follow no rule. These are the ones that a GPU's plain name does not give.
_TYPE_NAMES = {
    "B200": "b200_sxm6",
    "H100-SXM": "h100_sxm5",
    "A100-SXM-80GB": "a100_80gb_sxm4",
    "A100-SXM-40GB": "a100_sxm4",
    "A100-PCIE-40GB": "a100",
}
_RENAMED_TYPES = {("gpu_8x_a100_sxm4", None): "gpu_8x_a100", ("gpu_8x_v100", "88"): "gpu_8x_v100_n"}


def parse_page(body: bytes, gpus: GpuCatalog, known: Sequence[Offer] = ()) -> Listing:
    page = load_html(body)
    for old_price in page.find_all(["del", "s", "strike"]):
        old_price.extract()
    sizes = _sizes_by_panel(page)
    listing, sizes_read = Listing(), set()
    for table in page.find_all("table"):
        size = sizes.get(id(table.find_parent(role="tabpanel")))
        for cells in _rows(table):
            sizes_read.add(size)
            if not _NO_PUBLIC_PRICE.fullmatch(cells.get("price", "")):
                with row(listing, f"{size}x {cells['name']}" if size else cells["name"]):
                    offer = _cluster(cells, gpus) if "term" in cells else _instance(cells, size, gpus, known)
                    listing.offers.append(offer)
    if not sizes_read:
        raise SourceError(f"found no price table in the page{page_title(body)}; it may be a login page, or redesigned")
    if unread := set(filter(None, map(_size, page.find_all(role="tab")))) - sizes_read:
        raise SourceError(f"the page was cut short or redesigned: its {max(unread)}x tab has no price table")
    return listing


def _sizes_by_panel(page: "Tag") -> dict[int, int | None]:
    """The GPU count is only in a tab's label. Two groups of tabs may use the same ids, so the nearest above counts."""
    by_link: dict[object, int | None] = {}
    sizes = {}
    for tag in page.find_all(role=["tab", "tabpanel"]):
        links = [link for name in ("aria-labelledby", "id", "aria-controls") if (link := tag.get(name))]
        if tag["role"] == "tab":
            by_link |= dict.fromkeys(links, _size(tag))
        else:
            sizes[id(tag)] = next((by_link[link] for link in links if link in by_link), None)
    return sizes


def _size(tab: "Tag") -> int | None:
    label = _SIZE_TAB.fullmatch(_words(tab))
    return int(label[1]) if label else None


def _rows(table: "Tag") -> Iterator[Cells]:
    lines = [line.find_all(["th", "td"], recursive=False) for line in table.find_all("tr")]
    has_head = bool(lines) and not any(cell.has_attr("data-label") for cell in lines[0] if "$" in cell.text)
    headings = list(map(_words, lines.pop(0))) if has_head else []
    for cells in lines:
        meanings = list(map(_meaning, headings or [str(cell.get("data-label")) for cell in cells]))
        texts = list(map(_words, cells))
        if meanings.count("price") == 1 and len(cells) > 1 and any(texts):
            name = next((_words(cell) for cell in cells if cell.name == "th"), texts[0])
            # In a row that is out of line with the headings, no cell can be trusted.
            named = zip(meanings, texts, strict=True) if len(cells) == len(meanings) else ()
            yield {"name": name} | {meaning: cell for meaning, cell in named if meaning}


def _meaning(heading: str) -> str | None:
    return next((meaning for meaning, pattern in _COLUMNS.items() if pattern.search(heading.lower())), None)


def _words(tag: "Tag") -> str:
    # A price may be split over elements, as in <span>$3</span><span>.99</span>.
    return re.sub(r"(?<=\d) (?=\.\d)|(?<=\d\.) (?=\d)", "", " ".join(tag.get_text(" ").split()))


def _instance(cells: Cells, size: int | None, gpus: GpuCatalog, known: Sequence[Offer]) -> Offer:
    price = dollars(text(cells.get("price"), "the price"))
    if size is None:
        raise ValueError("no tab says how many GPUs this instance has")
    label, vram_gb = text(cells["name"], "the GPU's name"), memory_gb(cells.get("vram", ""))
    return instance(
        gpus,
        sku=_type_name(cells, size, match_gpu(gpus, label, vram_gb), known),
        label=label,
        vram_gb=vram_gb,
        count=size,
        usd_per_hour=price * size,
        disk_gb=_storage_gib(cells.get("storage", "")),
    )


def _type_name(cells: Cells, size: int, gpu: str | None, known: Sequence[Offer]) -> str:
    """The API's name for the instance, so that an offer keeps its identity when the route changes."""
    name = f"gpu_{size}x_{_TYPE_NAMES.get(gpu or '') or _slug(cells['name'])}"
    name = _RENAMED_TYPES.get((name, None)) or _RENAMED_TYPES.get((name, cells.get("vcpus"))) or name
    alike = {old.sku for old in known if gpu and (old.gpu, old.gpu_count, old.tier) == (gpu, size, "on-demand")}
    return alike.pop() if len(alike) == 1 else name


def _cluster(cells: Cells, gpus: GpuCatalog) -> Offer:
    label, price = text(cells["name"], "the GPU's name"), dollars(cells["price"])
    size, term = (
        re.fullmatch(r"(\d{1,6})\+?( GPUs)?", cells.get("count", "").replace(",", "")),
        _TERM.search(cells["term"]),
    )
    if not size or not term:
        raise ValueError("the cluster's size or shortest term cannot be read")
    count, hours = int(size[1]), int(term[1]) * _HOURS[term[2].lower()]
    return cluster(gpus, name=_slug(label), label=label, count=count, usd_per_hour=price * count, term_hours=hours)


def _slug(label: str) -> str:
    words = re.findall(r"[a-z0-9]+", label.lower().replace("rtx ", "rtx"))
    return "_".join(word for word in words if word not in ("nvidia", "hgx", "tesla", "quadro"))


def _storage_gib(words: str) -> float | None:
    found = re.match(r"(\d{1,6}(?:\.\d+)?) ?([GT])i?B", words)
    return float(found[1]) * (1024 if found[2] == "T" else 1) if found else None
