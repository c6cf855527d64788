"""From the rows of a price file to offers and rejections."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from itertools import chain, repeat
from typing import TypeVar

from runfare.catalog.labels import GpuCatalog
from runfare.catalog.offer import Offer
from runfare.collector.files import cells, money, numbers
from runfare.collector.files.columns import PER_GPU, PER_INSTANCE, Columns
from runfare.collector.files.grid import Cell
from runfare.collector.files.money import Price
from runfare.collector.files.products import identify

Value = TypeVar("Value")
_FIGURES = (PER_GPU, PER_INSTANCE, "disk_usd_per_gb_month", "vram_gb", "term_months")
_IMPLAUSIBLE_USD_PER_GPU_HOUR = 100


class ColumnReader:
    """Reads each distinct cell of a column once, and keeps the first fault of each row."""

    def __init__(self, columns: Columns) -> None:
        self.columns = columns
        self.faults: dict[int, str] = {}

    def read(self, name: str, read_cell: Callable[[Cell], Value]) -> Iterable[Value]:
        column = self.columns.cells.get(name)
        if column is None:
            return repeat(read_cell(""))
        values: dict[Cell, Value] = {}
        faults: dict[Cell, str] = {}
        for cell in set(column):
            try:
                values[cell] = read_cell(cell)
            except ValueError as error:
                faults[cell] = f"{name} {error}"
        if faults:
            self.faults = {index: faults[cell] for index, cell in enumerate(column) if cell in faults} | self.faults
        return map(values.get, column)  # type: ignore[arg-type]  # None only in rows that have a fault


def read_offers(
    reader: ColumnReader, delimiter: str | None, source: str, gpus: GpuCatalog, usd_rates: Mapping[str, float]
) -> list[Offer | None]:
    """The offer of each row. Where it is None, `reader.faults` has the reason."""
    read, columns = reader.read, reader.columns
    mark = numbers.decimal_mark(chain(*(set(columns.cells.get(name, ())) for name in _FIGURES)), delimiter)
    count, gigabytes = partial(numbers.read_count, mark=mark), partial(numbers.read_gigabytes, mark=mark)
    seconds, price = partial(numbers.read_seconds, mark=mark), partial(money.read_hourly_price, mark=mark)
    product_of, converter = cache(partial(identify, gpus=gpus)), _Converter(columns.currencies, usd_rates)

    read("flag", cells.read_flag)
    names = read("provider", cells.read_provider), read("sku", cells.read_text), read("region", cells.read_text)
    hardware = read("gpu", cells.read_text), read("source_label", cells.read_text), read("vram_gb", gigabytes)
    terms = read("tier", cells.read_tier), read("term_months", partial(numbers.read_months, mark=mark))
    prices = read(PER_GPU, price), read(PER_INSTANCE, price), read("currency", money.read_currency)
    nodes = read("min_nodes", count), read("max_nodes", count), read("available", cells.read_boolean)
    disk = read("disk_usd_per_gb_month", partial(money.read_disk_price, mark=mark)), read("included_disk_gb", gigabytes)
    billing = read("billing_seconds", seconds), read("minimum_seconds", seconds), read("url", cells.read_url)
    rows = zip(
        zip(*names, *terms, strict=False),
        zip(*hardware, read("gpu_count", count), strict=False),
        zip(*prices, *disk, strict=False),
        zip(*nodes, strict=False),
        zip(*billing, strict=False),
        strict=False,
    )
    offers: list[Offer | None] = []
    for index, (identity, described, priced, (min_nodes, max_nodes, available), (unit, minimum, url)) in enumerate(
        rows
    ):
        offer = None
        if index not in reader.faults:
            provider, sku, region, (tier, tier_term), term = identity
            per_gpu, per_instance, currency, disk_price, included_disk_gb = priced
            try:
                product = product_of(*described)
                offer = Offer(
                    source=source,
                    provider=provider,
                    sku=sku or product.default_sku,
                    label=product.label,
                    gpu=product.gpu,
                    vram_gb=product.vram_gb,
                    gpu_count=product.gpu_count,
                    min_nodes=min_nodes or 1,
                    max_nodes=max_nodes or min_nodes or 1,
                    tier=tier,
                    term_months=term or tier_term,
                    region=region,
                    usd_per_hour=converter.instance_usd(per_gpu, per_instance, product.gpu_count, currency),
                    available=available,
                    disk_usd_per_gb_month=converter.usd(disk_price, currency) if disk_price else 0.0,
                    included_disk_gb=included_disk_gb or 0.0,
                    billing_seconds=unit or 1,
                    minimum_seconds=minimum or 0,
                    url=url,
                )
            except ValueError as error:
                reader.faults[index] = str(error)
        offers.append(offer)
    return offers


class _Converter:
    def __init__(self, header_currencies: Mapping[str, str], usd_rates: Mapping[str, float]) -> None:
        self._header_currencies = header_currencies
        self._rate: Callable[[tuple[str, ...]], float] = cache(partial(money.usd_rate, usd_rates=usd_rates))

    def usd(self, price: Price, currency: str | None, column: str = "") -> float:
        header = self._header_currencies.get(column)
        if not (price.signs or currency or header):
            return price.amount
        return price.amount * self._rate(tuple(filter(None, (*price.signs, currency, header))))

    def instance_usd(
        self, per_gpu: Price | None, per_instance: Price | None, count: int, currency: str | None
    ) -> float:
        price = per_instance or per_gpu
        if price is None:
            raise ValueError("the price is empty")
        usd = self.usd(price, currency, PER_INSTANCE) if per_instance else self.usd(price, currency, PER_GPU) * count
        if price.read_as_thousands and usd > _IMPLAUSIBLE_USD_PER_GPU_HOUR * count:
            raise ValueError(f"the price is ambiguous: the other rows' decimal mark makes it {price.amount:.0f}")
        if per_instance and per_instance.says_per_gpu and count > 1:
            raise ValueError(f"{PER_INSTANCE} is for the whole instance, but its cell says per GPU")
        if per_instance and per_gpu:
            each = self.usd(per_gpu, currency, PER_GPU)
            if abs(each - usd / count) > max(0.0051, each / 200):  # either may be rounded to the cent
                raise ValueError(f"the prices disagree: {PER_GPU} {each:g} × {count} is not {PER_INSTANCE} {usd:g}")
        return usd
