"""Oracle Cloud: one keyless price list, per GPU-hour and the same in every region."""

from typing import Any

from msgspec.structs import replace

from runfare.catalog.collection import Listing
from runfare.catalog.labels import GpuCatalog
from runfare.collector.documents import load_json
from runfare.collector.machines import Cloud, Machine
from runfare.collector.parsing import dig, number, records, row, text
from runfare.collector.source import Context, Route, Source, SourceError

API = "https://apexapps.oracle.com/pls/apex/cetools/api/v1/products/"
BARE_METAL = Cloud(
    provider="oracle",
    url="https://cloud.oracle.com/compute/instances/create",
    disk_usd_per_gb_month=0.0425,
    minimum_seconds=3600,
)
VIRTUAL = replace(BARE_METAL, minimum_seconds=60)

# Display names are inconsistent, so the part number decides. The last size of each is the bare-metal one.
PARTS: dict[str, tuple[Machine, ...]] = {
    "B112140": (Machine("GB300", 4, clustered=True),),
    "B110979": (Machine("GB200", 4, clustered=True),),
    "B112237": (Machine("B300", 8, clustered=True),),
    "B110978": (Machine("B200", 8, clustered=True),),
    "B110519": (Machine("H200-SXM", 8, clustered=True),),
    "B98415": (Machine("H100-SXM", 8, clustered=True),),
    "B95907": (Machine("A100-SXM-80GB", 8, clustered=True),),
    "B92740": (Machine("A100-SXM-40GB", 8, clustered=True),),
    "B111758": (Machine("MI355X", 8, clustered=True),),
    "B109485": (Machine("MI300X", 8, clustered=True),),
    "B112613": (Machine("RTX-PRO-6000", 8),),
    "B109479": (Machine("L40S", 4),),
    "B95909": tuple(Machine("A10", count) for count in (1, 2, 4)),
    "B89734": tuple(Machine("V100-SXM-16GB", count) for count in (1, 2, 4, 8)),
    "B88517": (),  # P100s
    "B88518": (),
}
UNKNOWN_PART = (Machine(None, 8),)  # the largest machine, so that an alias cannot understate the smallest order


async def fetch(context: Context) -> Listing:
    return parse(await context.http.get(API, params={"currencyCode": "USD"}), context.gpus)


def parse(body: bytes, gpus: GpuCatalog) -> Listing:
    reply = load_json(body)
    if dig(reply, "hasMore") is True:
        raise SourceError("the reply says that it is only a part of the price list")
    listing = Listing()
    for item in records(dig(reply, "items"), "products"):
        with row(listing, dig(item, "partNumber")):
            _read_item(item, gpus, listing)
    return listing


def _read_item(item: Any, gpus: GpuCatalog, listing: Listing) -> None:
    part = text(item["partNumber"], "the part number")
    per_gpu_hour = str(item.get("metricName")).casefold() == "gpu per hour"
    # Other categories hold on-premises hardware, which looks like a cheap rental.
    if part not in PARTS and not (per_gpu_hour and str(item.get("serviceCategory")).startswith("Compute - GPU")):
        return
    if not per_gpu_hour:
        raise ValueError(f"the price is not per GPU-hour but {item.get('metricName')!r}")
    label = text(item["displayName"], "the name")
    machines = PARTS.get(part, UNKNOWN_PART)
    for machine in machines:
        cloud = BARE_METAL if machine is machines[-1] else VIRTUAL
        listing.offers.append(cloud.offer(part, machine, gpus, label=label, usd_per_hour=_price(item) * machine.count))


def _price(item: Any) -> float:
    prices = {
        number(price["value"], "the price")
        for local in item["currencyCodeLocalizations"]
        if local["currencyCode"] == "USD"
        for price in local["prices"]
        if price["model"] == "PAY_AS_YOU_GO"
    }
    if len(prices) != 1:
        raise ValueError(f"it has {len(prices)} pay-as-you-go prices in dollars, not one")
    return prices.pop()


SOURCE = Source(routes=(Route("api", fetch),), parse=parse)
