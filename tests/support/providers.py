"""RunPod, Lambda and Spheron on loopback, with prices and stock that a test can change. Needs no recordings.

    providers = Providers(serve)
    cli.configure(providers.config + workloads)
    providers.runpod.gpus["NVIDIA H100 80GB HBM3"].price["secure"] = 1.50
    providers.lambda_cloud.types["gpu_8x_h100_sxm5"].regions = []
    providers.spheron.outage["*"] = Reply(b"", 500)

Each fake has `server`, `url`, and `outage`: a Reply (or a function that gives one) for a path, or "*" for all.
"""

import json
import re
from dataclasses import dataclass, field

from tests.support.loopback import Loopback, Reply

KEY = "not-a-real-key-0123456789"
H100, A100, RTX_4090 = "NVIDIA H100 80GB HBM3", "NVIDIA A100-SXM4-80GB", "NVIDIA GeForce RTX 4090"
CLOUDS = ("secure", "community")


class Providers:
    def __init__(self, serve=Loopback, *, keyed=False):
        self.runpod, self.lambda_cloud, self.spheron = RunPod(serve), Lambda(serve), Spheron(serve)
        self._key = f'api_key = "{KEY}"\n' if keyed else ""

    @property
    def config(self):
        """Ends in a table, so any other top-level key goes before it."""
        fakes = {"runpod": self.runpod, "lambda": self.lambda_cloud, "spheron": self.spheron}
        tables = [f'[sources.{name}]\nbase_url = "{fake.url}"\n{self._key}' for name, fake in fakes.items()]
        return "\n".join([f"collect = {json.dumps(list(fakes))}\n", *tables, ""])


class _Fake:
    def __init__(self, serve, routes):
        self.outage = {}
        self._routes = routes
        self.server = serve({"*": self._answer})
        self.url = self.server.url

    def _answer(self, request):
        reply = self.outage.get(request.path, self.outage.get("*", self._routes.get(request.path, Reply(b"", 404))))
        return reply(request) if callable(reply) else reply


def _keyed(route):
    refusal = Reply({"error": {"code": "global/invalid-api-key", "message": "The key is invalid."}}, 401)
    return lambda request: route(request) if request.headers["Authorization"] == f"Bearer {KEY}" else refusal


@dataclass
class PodGpu:
    name: str
    vram: int
    price: dict  # of one GPU, by cloud
    largest: dict  # pod, by cloud; 0 makes that cloud's price a placeholder
    free: dict  # the largest pod in stock, by cloud
    centres: dict = field(default_factory=dict)  # the largest secure pod in stock, by data centre


def _pod_gpu(name, vram, *pairs, **centres):
    return PodGpu(name, vram, *(dict(zip(CLOUDS, pair, strict=True)) for pair in pairs), **centres)


class RunPod(_Fake):
    def __init__(self, serve=Loopback):
        self.gpus = {
            H100: _pod_gpu("H100 SXM", 80, (3.00, 2.70), (8, 1), (8, 0), centres={"US-1": 8, "EU-1": 2}),
            A100: _pod_gpu("A100 SXM", 80, (1.80, 1.60), (8, 8), (8, 2)),
            RTX_4090: _pod_gpu("RTX 4090", 24, (0.75, 0.45), (8, 8), (4, 1)),
            "NVIDIA H200 NVL": _pod_gpu("H200 NVL", 143, (4.20, 0.5), (8, 0), (0, 0)),
        }
        super().__init__(
            serve, {"/graphql": self._graphql, "/v2/catalog/gpus": _keyed(self._rest), "/pricing": self._page}
        )

    def _graphql(self, request):
        asked = re.findall(r"(\w+): lowestPrice\(input: {gpuCount: (\d+), secureCloud: (\w+)}", request.json["query"])
        entries = []
        for gpu_id, gpu in self.gpus.items():
            entry = {"id": gpu_id, "displayName": gpu.name, "memoryInGb": gpu.vram}
            for cloud in CLOUDS:
                entry[f"{cloud}Price"], entry[f"{cloud}Cloud"] = gpu.price[cloud], gpu.largest[cloud] > 0
                entry[f"maxGpuCount{cloud.title()}Cloud"] = gpu.largest[cloud]
            for alias, size, secure in asked:
                free = gpu.free["secure" if secure == "true" else "community"]
                entry[alias] = {"stockStatus": "Low" if int(size) <= free else None}
            entries.append(entry)
        return {"data": {"gpuTypes": entries}}

    def _rest(self, request):
        cloud, size = request.query["cloud"].lower(), int(request.query["count"])
        entries = []
        for gpu_id, gpu in self.gpus.items():
            entry = {"id": gpu_id, "name": gpu.name, "memory": gpu.vram, "price": gpu.price, "maxCount": gpu.largest}
            entry |= {each: gpu.largest[each] > 0 for each in CLOUDS}
            entry["availability"] = "LOW" if size <= gpu.free[cloud] else "NONE"
            if centres := [name for name, free in gpu.centres.items() if cloud == "secure" and size <= free]:
                entry["dataCenters"] = [{"id": name, "availability": "LOW"} for name in centres]
            entries.append(entry)
        return {"gpus": entries}

    def _page(self, _):
        products = [
            {
                "@type": "Product",
                "name": f"{gpu.name} GPU on Runpod",
                "offers": {"offers": [{"name": f"{c.title()} Cloud", "price": str(gpu.price[c])} for c in CLOUDS]},
            }
            for gpu in self.gpus.values()
        ]
        return f'<script type="application/ld+json">{json.dumps({"@graph": products})}</script>'


@dataclass
class InstanceType:
    gpu: str
    form: str
    vram: int
    count: int
    price: float  # of one GPU
    regions: list  # with stock


class Lambda(_Fake):
    def __init__(self, serve=Loopback):
        self.types = {
            "gpu_8x_h100_sxm5": InstanceType("H100", "SXM5", 80, 8, 4.00, ["us-east-1", "us-west-1"]),
            "gpu_1x_h100_sxm5": InstanceType("H100", "SXM5", 80, 1, 4.30, ["us-east-1"]),
            "gpu_8x_a100_80gb_sxm4": InstanceType("A100", "SXM4", 80, 8, 2.80, ["us-east-1"]),
            "gpu_8x_a100": InstanceType("A100", "SXM4", 40, 8, 2.00, []),
        }
        self.clusters = {16: 6.20, 64: 5.90}  # H100s: the price of one GPU, by size
        super().__init__(serve, {"/api/v1/instance-types": _keyed(self._api), "/pricing": self._page})

    def _api(self, _):
        return {"data": {name: self._entry(kind) for name, kind in self.types.items()}}

    @staticmethod
    def _entry(kind):
        described = {
            "gpu_description": f"{kind.gpu} ({kind.vram} GB {kind.form})",
            "price_cents_per_hour": round(100 * kind.price * kind.count),
            "specs": {"gpus": kind.count, "storage_gib": 1024},
        }
        return {"instance_type": described, "regions_with_capacity_available": [{"name": r} for r in kind.regions]}

    def _page(self, _):
        clusters = [("NVIDIA H100", "2 weeks – 1 year", size, f"${usd:.2f}") for size, usd in self.clusters.items()]
        parts = [_table(("Plan", "DURATION", "GPU COUNT", "PRICE/GPU/HR*"), *clusters)]
        for count in {kind.count for kind in self.types.values()}:
            rows = [
                (f"NVIDIA {kind.gpu} {kind.form}", f"{kind.vram} GB", "1 TiB SSD", f"${kind.price:.2f}")
                for kind in self.types.values()
                if kind.count == count
            ]
            table = _table(("Plan", "VRAM/GPU", "STORAGE", "PRICE/GPU/HR*"), *rows)
            parts.append(f'<button role="tab" id="t{count}">{count}x</button>')
            parts.append(f'<div role="tabpanel" aria-labelledby="t{count}">{table}</div>')
        return "".join(parts)


def _table(*rows):
    return f"<table>{''.join('<tr>' + ''.join(f'<td>{cell}</td>' for cell in row) + '</tr>' for row in rows)}</table>"


@dataclass
class Resold:
    group: str
    vram: int
    count: int
    price: float  # of one GPU
    kind: str = "DEDICATED"
    maintenance: bool = False
    regions: tuple = ("Norway 1",)


class Spheron(_Fake):
    """One GPU group a page, so three pages."""

    def __init__(self, serve=Loopback):
        self.offers = {
            "h100-8": Resold("H100 SXM5", 80, 8, 3.40),
            "h100-1": Resold("H100 SXM5", 80, 1, 3.60),
            "h100-8-spot": Resold("H100 SXM5", 80, 8, 2.10, "SPOT"),
            "h200-8": Resold("H200 SXM5", 141, 8, 4.80),
            "a100-80G-8": Resold("A100 80G SXM4", 80, 8, 1.95),
        }
        super().__init__(serve, {"/api/gpu-offers": self.page})

    def page(self, request):
        names, number = list(dict.fromkeys(each.group for each in self.offers.values())), int(request.query["page"])
        offers = [
            {
                "provider": "a-supplier",
                "offerId": offer_id,
                "gpuCount": each.count,
                "price": None if each.price is None else each.price * each.count,
                "gpu_memory": each.vram,
                "instanceType": each.kind,
                "available": True,
                "maintenance": each.maintenance,
                "clusters": each.regions,
            }
            for offer_id, each in self.offers.items()
            if each.group == names[number - 1]
        ]
        groups = [{"displayName": names[number - 1], "offers": offers}] if names else []
        return {"data": groups, "page": number, "limit": 1, "total": len(names), "totalPages": len(names)}
