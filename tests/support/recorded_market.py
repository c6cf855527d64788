"""Every built-in source's real recordings on loopback, with no API key needed.

    market = RecordedMarket(serve)           # skips the test where the recordings are absent
    cli.configure(market.config + workloads)

`python -m tests.support.recorded_market` prints that config and serves until it is interrupted.
"""

import json
import threading
from datetime import UTC, datetime
from urllib.parse import quote, unquote, urlencode

from runfare.collector.registry import BUILT_IN
from tests.support.loopback import Loopback, Reply
from tests.support.paths import shared
from tests.support.vast_server import vast_search

NOT_FOUND = Reply(b"not found", 404)


class RecordedMarket:
    def __init__(self, serve=Loopback, names=tuple(BUILT_IN)):
        self.servers = {name: serve(recorded_routes(name)) for name in names}

    @property
    def config(self):
        """Ends in a table, so any other top-level key goes before it."""
        return f"collect = {json.dumps(list(self.servers))}\n\n{self.tables}"

    @property
    def tables(self):
        return "".join(f'[sources.{name}]\nbase_url = "{server.url}"\n\n' for name, server in self.servers.items())


def recorded_routes(source):
    """The routes of a Loopback that stands in for one source."""

    def read(name):
        return shared(f"providers/{source}/{name}").read_bytes()

    routes = {
        "runpod": lambda: {
            "/graphql": read("api-2026-10-23.json"),
            "/v2/catalog/gpus": read("api-v2-2026-10.json"),
            "/pricing": read("page-2026-08-10.html"),
        },
        "lambda": lambda: {
            "/api/v1/instance-types": read("api-2026-10-22.json"),
            "/pricing": read("page-2026-08-22.html"),
        },
        "spheron": lambda: _spheron_pages(json.loads(read("api-reconstructed-2026-08-07.json"))["data"]),
        "vast": lambda: vast_search(
            [
                offer
                for name in ("api-2026-07-18.json", "api-2026-10.json")
                for offer in json.loads(read(name))["offers"]
            ]
        ),
        "coreweave": lambda: {"/pricing": read("page-2026-08-22.html")},
        "aws": lambda: aws_files(
            locations=read("locations-2026-08-09.json"),
            spot=read("api-spot-2026-08-09.json"),
            on_demand=read("api-ondemand-us-east-1-2026-08-09.json"),
            reserved={years: read(f"api-reserved-{years}y-us-east-1-2025-04-05.json") for years in (1, 3)},
        ),
        "gcp": lambda: {"/products/compute/pricing/accelerator-optimized": read("page-2026-10.html")},
        "azure": lambda: azure_pages(json.loads(read("api-2026-07-27.json"))["Items"]),
        "nebius": lambda: {
            "/prices": read("page-2026-07-12.html"),
            "/billing/v1alpha1/spot-price": shared("providers/nebius-spot/api-2026-10-21.json").read_bytes(),
        },
        "oracle": lambda: {"/pls/apex/cetools/api/v1/products/": read("api-2026-10-01.json")},
        "skypilot": lambda: skypilot_files(
            verda=read("verda-000c1d0.csv"), shadeform=read("shadeform-002363d-excerpt.csv")
        ),
        "shadeform": lambda: {
            "/v1/instances/types": read("api-from-page-2026-08-22.json"),
            "/v1/volumes/types": read("volumes-2026-10-14.json"),
        },
        "verda": lambda: {"/v1/instance-types": read("api-2026-10.json")},
        "hyperstack": lambda: {"/gpu-pricing": read("page-2026-10.html")},
        "scaleway": lambda: scaleway_zone(
            *([read(f"{call}-fr-par-2-page{n}-2026-07-30.json") for n in (1, 2, 3)] for call in ("api", "availability"))
        ),
        "ovh": lambda: ovh_catalogs(US=read("api-us-2026-08-22.json"), FR=read("api-fr-2026-11-13.json")),
        "vultr": lambda: {
            "/v2/plans": read("api-2026-11-13.json"),
            "/v2/plans-metal": read("api-metal-2026-11-13.json"),
        },
        "linode": lambda: {"/v4/linode/types": read("api-2024-07-11.json")},
        "lium": lambda: {"/api/executors": read("api-2026-08-22.json")},
        "hyperbolic": lambda: {"/v2/alpha/on-demand/rental-options": read("api-2026-08.json")},
        "gpuai": lambda: {
            "/v1/pricing": lambda request: read(f"api-page{2 if 'cursor' in request.query else 1}-2026-08-22.json")
        },
        "voltagepark": lambda: {"/api/v1/bare-metal/locations": read("api-2026-08-22.json")},
        "hotaisle": lambda: {"/pricing": read("page-2026-08-22.html")},
        "civo": lambda: {"/pricing": read("page-2026-08-22.html")},
        "tensorpool": lambda: {"/pricing": read("page-2026-08-22.html")},
        "runcrate": lambda: {"/api/gpu-pricing": read("api-2026-11-08.json")},
        # Dated today, or no price of the feed could win.
        "gpurentalprices": lambda: {
            "/api/latest.json": read("api-2026-08-22.json").replace(
                b"2026-08-22", str(datetime.now(UTC).date()).encode()
            )
        },
    }
    return routes[source]()


def scaleway_zone(servers, stock, zone="fr-par-2"):
    """The pages of one zone; other zones answer 404."""
    path = f"/instance/v1/zones/{zone}/products/servers"
    return {path: numbered_pages(servers), f"{path}/availability": numbered_pages(stock)}


def numbered_pages(pages):
    return lambda request: pages[int(request.query["page"]) - 1]


def ovh_catalogs(**catalogs):
    return {"/1.0/order/catalog/public/cloud": lambda request: catalogs.get(request.query["ovhSubsidiary"], NOT_FOUND)}


def aws_files(*, locations, spot, on_demand, reserved):
    """The files of us-east-1 alone; those of other regions answer 404."""
    root, place = "/pricing/2.0/meteredUnitMaps/ec2/USD/current", "US East (N. Virginia)"
    files = {
        "/locations/1.0/aws/current/locations.json": locations,
        "/spot.json": spot,
        f"{root}/ec2-ondemand-without-sec-sel/{place}/Linux/index.json": on_demand,
    }
    for years, body in reserved.items():
        files[f"{root}/ec2-reservedinstance/{years} year/No Upfront/{place}/Linux/Shared/index.json"] = body
    return {"*": lambda request: files.get(unquote(request.path), NOT_FOUND)}


def azure_pages(items, per_page=3):
    def page(request):
        asked, start = request.query["$filter"], int(request.query.get("$skip", 0))
        found = [item for item in items if f"'{item['armSkuName']}'" in asked]
        query = urlencode({"$filter": asked, "$skip": start + per_page}, quote_via=quote, safe="$")
        link = f"https://prices.azure.com:443{request.path}?{query}" if found[start + per_page :] else None
        return {"BillingCurrency": "USD", "Items": found[start : start + per_page], "NextPageLink": link}

    return {"/api/retail/prices": page}


def skypilot_files(root="/skypilot-org/skypilot-catalog/master/catalogs/v8", **files):
    return {f"{root}/{cloud}/vms.csv": body for cloud, body in files.items()}


def _spheron_pages(groups, per_page=3):
    pages = [groups[start : start + per_page] for start in range(0, len(groups), per_page)]

    def page(request):
        number = int(request.query.get("page", 1))
        sizes = {"total": len(groups), "limit": per_page, "totalPages": len(pages)}
        return {"data": pages[number - 1], "page": number, **sizes}

    return {"/api/gpu-offers": page}


if __name__ == "__main__":
    print(RecordedMarket().config, flush=True)
    threading.Event().wait()
