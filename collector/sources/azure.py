"""Azure: the keyless Retail Prices API, which prices whole VMs and names neither the GPU nor its count."""

import re
from datetime import datetime
from typing import Any
from urllib.parse import quote, urlsplit

from runfare.catalog.collection import Listing
from runfare.catalog.labels import GpuCatalog
from runfare.catalog.offer import Offer, Tier
from runfare.collector.documents import load_json
from runfare.collector.machines import Cloud, Machine
from runfare.collector.parsing import dig, number, records, row, text
from runfare.collector.scope import in_regions
from runfare.collector.source import Context, Route, Source, SourceError
from runfare.util.units import HOURS_PER_MONTH

HOST = "prices.azure.com"
API = f"https://{HOST}/api/retail/prices"
SKUS_PER_REQUEST = 10  # the longest filter known to work
MAX_PAGES = 40
PAUSE_SECONDS = 0.3  # between pages; a burst gets a 429 with a long wait
AZURE = Cloud(
    provider="azure",
    url="https://portal.azure.com/#create/Microsoft.VirtualMachine",
    disk_usd_per_gb_month=0.075,
    billing_seconds=60,
)

MACHINES = {
    "Standard_ND128isr_GB300_v6": Machine("GB300", 4, clustered=True),
    "Standard_ND128isr_NDR_GB200_v6": Machine("GB200", 4, clustered=True),
    "Standard_ND96isr_H200_v5": Machine("H200-SXM", 8, clustered=True),
    "Standard_ND96isr_H100_v5": Machine("H100-SXM", 8, clustered=True),
    "Standard_ND96is_H100_v5": Machine("H100-SXM", 8),
    "Standard_NC40ads_H100_v5": Machine("H100-NVL", 1),
    "Standard_NC80adis_H100_v5": Machine("H100-NVL", 2),
    "Standard_ND96isr_MI300X_v5": Machine("MI300X", 8, clustered=True),
    "Standard_ND96is_MI300X_v5": Machine("MI300X", 8),
    "Standard_ND96amsr_A100_v4": Machine("A100-SXM-80GB", 8, clustered=True),
    "Standard_ND96ams_A100_v4": Machine("A100-SXM-80GB", 8),
    "Standard_ND96asr_v4": Machine("A100-SXM-40GB", 8, clustered=True),
    "Standard_NC24ads_A100_v4": Machine("A100-PCIE-80GB", 1),
    "Standard_NC48ads_A100_v4": Machine("A100-PCIE-80GB", 2),
    "Standard_NC96ads_A100_v4": Machine("A100-PCIE-80GB", 4),
    "Standard_NC144lds_xl_RTXPRO6000BSE_v6": Machine("RTX-PRO-6000", 1),
    "Standard_NC288ds_xl_RTXPRO6000BSE_v6": Machine("RTX-PRO-6000", 2),
    "Standard_ND40rs_v2": Machine("V100-SXM-32GB", 8, clustered=True),
    "Standard_NC4as_T4_v3": Machine("T4", 1),
    "Standard_NC64as_T4_v3": Machine("T4", 4),
}


async def fetch(context: Context) -> Listing:
    context.http.pace(PAUSE_SECONDS)
    skus = list(MACHINES)
    items = []
    for start in range(0, len(skus), SKUS_PER_REQUEST):
        items += await _all_pages(context, skus[start : start + SKUS_PER_REQUEST])
    return in_regions(_read_items(_in_force(items, context.now), context.gpus), context)


def parse(body: bytes, gpus: GpuCatalog) -> Listing:
    return _read_items(_items(load_json(body)), gpus)


async def _all_pages(context: Context, skus: list[str]) -> list[Any]:
    any_sku = " or ".join(f"armSkuName eq '{sku}'" for sku in skus)
    link = f"{API}?$filter=" + quote(f"serviceName eq 'Virtual Machines' and ({any_sku})")
    items: list[Any] = []
    followed: set[str] = set()
    while link not in followed and len(followed) < MAX_PAGES:
        followed.add(link)
        page = load_json(await context.http.get(link))
        items += _items(page)
        link = page.get("NextPageLink")
        if not link:
            return items
        # With base_url set, the host in a link is replaced before it is used.
        if not isinstance(link, str) or not (context.settings.base_url or urlsplit(link).hostname == HOST):
            raise SourceError(f"the link to the next page does not lead to {HOST}")
    raise SourceError(f"the links between pages loop: no end after {len(followed)} pages")


def _items(page: object) -> list[Any]:
    if dig(page, "BillingCurrency") not in (None, "USD"):
        raise SourceError("the prices are not in dollars")
    return records(dig(page, "Items"), "prices")


def _in_force(items: list[Any], now: datetime) -> list[Any]:
    """Around a change of price, a meter is listed with both. The cheaper is not always the present one."""
    moment = f"{now:%Y-%m-%dT%H:%M:%SZ}"
    identity = ("armSkuName", "armRegionName", "productName", "meterName", "type", "reservationTerm")
    latest = {}
    # Spot prices end with their month. One that has ended stands until its successor is listed.
    for item in sorted(items, key=lambda item: (moment <= str(dig(item, "effectiveEndDate") or moment), _start(item))):
        if _start(item) <= moment:
            latest[tuple(str(dig(item, field)) for field in identity)] = item
    return list(latest.values())


def _start(item: object) -> str:
    return str(dig(item, "effectiveStartDate") or "")


def _read_items(items: list[Any], gpus: GpuCatalog) -> Listing:
    listing = Listing()
    for item in items:
        with row(listing, dig(item, "armSkuName")):
            if _is_public_linux_gpu(item):
                listing.offers.append(_offer(item, gpus))
    return listing


def _is_public_linux_gpu(item: Any) -> bool:
    return not (
        not item["armSkuName"].startswith("Standard_N")
        or re.search("Windows|Cloud ?Services|Dedicated ?Host", text(item["productName"], "the product"))
        or item["type"] == "DevTestConsumption"
        or text(item["meterName"], "the meter").endswith("Low Priority")
        or text(item["armRegionName"], "the region").startswith(("usgov", "usdod"))
    )


def _offer(item: Any, gpus: GpuCatalog) -> Offer:
    sku = item["armSkuName"]
    if sku not in MACHINES:
        raise ValueError("runfare does not know which GPUs this VM size has")
    if (item.get("currencyCode", "USD"), item.get("unitOfMeasure", "1 Hour")) != ("USD", "1 Hour"):
        raise ValueError(
            f"the price is in {item.get('currencyCode')} per {item.get('unitOfMeasure')}, not USD per hour"
        )
    price = number(item.get("retailPrice"), "the price")
    tier, months = _tier(item)
    hourly = price / (months * HOURS_PER_MONTH) if months else price  # a reservation is priced for its whole term
    region = item["armRegionName"]
    vcpus = float(re.findall(r"\d+", sku)[0])  # the reply's one host fact is in the name: ND96 has 96
    return AZURE.offer(
        sku, MACHINES[sku], gpus, usd_per_hour=hourly, tier=tier, term_months=months, region=region, vcpus=vcpus
    )


def _tier(item: Any) -> tuple[Tier, int | None]:
    if item["type"] == "Consumption":
        return "spot" if item["meterName"].rstrip().endswith("Spot") else "on-demand", None
    if item["type"] != "Reservation":
        raise ValueError(f"unknown kind of price: {item['type']!r}")
    term = re.fullmatch(r"(\d\d?) (Year|Month)s?", text(item.get("reservationTerm"), "the term"))
    if not term:
        raise ValueError(f"unknown term: {item['reservationTerm']!r}")
    return "reserved", int(term[1]) * (12 if term[2] == "Year" else 1)


SOURCE = Source(routes=(Route("api", fetch),), parse=parse)
