"""Converting the rows of a price file to offers, with an error for each rejected row."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from itertools import chain

from msgspec import Struct
from msgspec.structs import replace

from runfare.catalog.label_parser import folded
from runfare.catalog.labels import GpuCatalog, count_in, has_memory
from runfare.catalog.offer import Offer, Tier
from runfare.collector.files import cells, numbers
from runfare.collector.files.columns import DISK, PER_GPU, PER_INSTANCE, ColumnReader, Columns
from runfare.collector.files.numbers import Price

_FIGURES = (PER_GPU, PER_INSTANCE, DISK, "vram_gb", "term_months")
_IMPLAUSIBLE_USD_PER_GPU_HOUR = 100

Hardware = tuple[str | None, str | None, float | None, int | None]
Terms = tuple[tuple[Tier, float | None], float | None, int | None, int | None, int | None, int | None, float | None]


class Product(Struct, frozen=True):
    label: str
    gpu: str | None
    vram_gb: float | None
    gpu_count: int
    default_sku: str


def _identify(
    name: str | None, label: str | None, vram_gb: float | None, count: int | None, gpus: GpuCatalog
) -> Product:
    """`name` is the gpu cell, and `label` the provider's own name where the file has that too."""
    if not name:
        raise ValueError("gpu is empty")
    named_count = count_in(name)
    if count and named_count and count != named_count:
        raise ValueError(f"gpu {name!r} names {named_count} GPUs, but gpu_count is {count}")
    count = count or named_count or 1
    gpu, vram_gb = _match(name, vram_gb, count, gpus)
    return Product((gpu and label) or name, gpu, vram_gb, count, _default_sku(name, gpu, vram_gb, gpus))


def _match(name: str, vram_gb: float | None, count: int, gpus: GpuCatalog) -> tuple[str | None, float | None]:
    """The GPU and the memory of one card, which some lists give in MiB, or for all the cards together."""
    if vram_gb and vram_gb > 4000:
        vram_gb /= 1024
    for size in (vram_gb, vram_gb / count) if vram_gb else ():
        if (gpu := gpus.match(name, size)) and has_memory(gpus.by_id[gpu], size):
            return gpu, size
    # An exact catalog id is accepted whatever the memory.
    return gpus.match(name, vram_gb) or (name if name in gpus.by_id else None), vram_gb


def _default_sku(name: str, gpu: str | None, vram_gb: float | None, gpus: GpuCatalog) -> str:
    """The name, whatever its case and punctuation, with the memory where that tells two GPUs of one name apart."""
    sku = gpu if gpu and folded(gpu) == folded(name) else "-".join(re.findall(r"[^\W_]+", name.upper())) or name
    return f"{sku}-{vram_gb:.0f}GB" if vram_gb and (gpu is None or gpu != gpus.match(name)) else sku


def read_offers(
    reader: ColumnReader, delimiter: str | None, source: str, gpus: GpuCatalog, usd_rates: Mapping[str, float]
) -> list[Offer | None]:
    """The offer of each row. Where it is None, `reader.faults` has the reason."""
    mark = numbers.decimal_mark(chain.from_iterable(map(reader.distinct, _FIGURES)), delimiter)
    to_usd = _UsdConverter(reader.columns, usd_rates)
    template_of = cache(partial(_template, source, gpus))
    reader.read("flag", cells.read_flag)
    rows = zip(
        reader.read("provider", cells.read_provider),
        _hardware(reader, mark),
        _terms(reader, mark),
        reader.read_texts("sku"),
        reader.read_texts("region"),
        reader.read("available", cells.read_boolean),
        reader.read("url", cells.read_url),
        reader.read(PER_GPU, partial(numbers.read_hourly_price, mark)),
        reader.read(PER_INSTANCE, partial(numbers.read_hourly_price, mark)),
        reader.read(DISK, partial(numbers.read_disk_price, mark)),
        reader.read("currency", numbers.read_currency),
        strict=True,
    )
    offers: list[Offer | None] = []
    for row, (provider, hardware, terms, sku, region, available, url, each, whole, disk, currency) in enumerate(rows):
        offer = None
        if row not in reader.faults:
            try:
                template = template_of(hardware, terms)
                offer = replace(
                    template,
                    provider=provider,
                    sku=sku or template.sku,
                    region=region,
                    usd_per_hour=to_usd.for_instance(each, whole, template.gpu_count, currency),
                    available=available,
                    disk_usd_per_gb_month=to_usd.of(disk, currency, DISK) if disk else 0.0,
                    url=url,
                )
            except ValueError as error:
                reader.faults[row] = str(error)
        offers.append(offer)
    return offers


def _hardware(reader: ColumnReader, mark: numbers.Mark) -> Iterator[Hardware]:
    return zip(
        reader.read("gpu", cells.read_text),
        reader.read("source_label", cells.read_text),
        reader.read("vram_gb", partial(numbers.read_gigabytes, mark)),
        reader.read("gpu_count", partial(numbers.read_count, mark)),
        strict=True,
    )


def _terms(reader: ColumnReader, mark: numbers.Mark) -> Iterator[Terms]:
    return zip(
        reader.read("tier", cells.read_tier),
        reader.read("term_months", partial(numbers.read_months, mark)),
        reader.read("min_nodes", partial(numbers.read_count, mark)),
        reader.read("max_nodes", partial(numbers.read_count, mark)),
        reader.read("billing_seconds", partial(numbers.read_seconds, mark)),
        reader.read("minimum_seconds", partial(numbers.read_seconds, mark)),
        reader.read("included_disk_gb", partial(numbers.read_gigabytes, mark)),
        strict=True,
    )


def _template(source: str, gpus: GpuCatalog, hardware: Hardware, terms: Terms) -> Offer:
    """What many rows have in common, as an offer that still lacks its provider and price."""
    product = _identify(*hardware, gpus)
    (tier, term_in_tier), term_months, min_nodes, max_nodes, billing_seconds, minimum_seconds, included_disk_gb = terms
    if term_months and term_in_tier and abs(term_months - term_in_tier) > term_months / 10:
        raise ValueError(f"tier names a term of {term_in_tier:g} months, but term_months is {term_months:g}")
    return Offer(
        source=source,
        provider="",
        usd_per_hour=1,
        sku=product.default_sku,
        label=product.label,
        gpu=product.gpu,
        vram_gb=product.vram_gb,
        gpu_count=product.gpu_count,
        min_nodes=min_nodes or 1,
        max_nodes=max_nodes or min_nodes or 1,
        tier=tier,
        term_months=term_months or term_in_tier,
        billing_seconds=billing_seconds or 1,
        minimum_seconds=minimum_seconds or 0,
        included_disk_gb=included_disk_gb or 0.0,
    )


class _UsdConverter:
    def __init__(self, columns: Columns, usd_rates: Mapping[str, float]) -> None:
        self._header_currencies = columns.currencies
        self._vague_header = columns.vague_price
        self._rate: Callable[[tuple[str, ...]], float] = cache(partial(numbers.usd_rate, usd_rates=usd_rates))

    def of(self, price: Price, currency: str | None, column: str) -> float:
        if not (price.signs or currency or self._header_currencies):
            return price.amount
        signs = (*price.signs, currency, self._header_currencies.get(column))
        return price.amount * self._rate(tuple(filter(None, signs)))

    def for_instance(self, each: Price | None, whole: Price | None, count: int, currency: str | None) -> float:
        price = whole or each
        if price is None:
            raise ValueError("the price is missing")
        usd = self.of(price, currency, PER_INSTANCE) if whole else self.of(price, currency, PER_GPU) * count
        if price.read_as_thousands and usd > _IMPLAUSIBLE_USD_PER_GPU_HOUR * count:
            raise ValueError(f"the price is ambiguous: the other rows' decimal mark makes it {price.amount:.0f}")
        if count > 1:
            if whole and whole.per == "gpu":
                raise ValueError(f"{PER_INSTANCE} is for the whole instance, but its cell says per GPU")
            if each and each.per == "instance":
                raise ValueError(f"{PER_GPU} is for one GPU, but its cell says per instance")
            if self._vague_header and not (each or price.per):
                raise ValueError(
                    f"{self._vague_header!r} may be for one GPU or all; name it {PER_GPU} or {PER_INSTANCE}"
                )
        if whole and each:
            per_gpu = self.of(each, currency, PER_GPU)
            if abs(per_gpu - usd / count) > max(0.0051, per_gpu / 200):  # either may be rounded to the cent
                raise ValueError(f"the prices disagree: {PER_GPU} {per_gpu:g} × {count} is not {PER_INSTANCE} {usd:g}")
        return usd
