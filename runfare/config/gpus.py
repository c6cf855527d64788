"""`[gpus.ID]` and `[aliases]`: what the user adds to the catalog."""

from typing import Any

from msgspec.structs import asdict

from runfare.catalog.gpu import Gpu
from runfare.catalog.labels import GpuCatalog
from runfare.catalog.tables import built_in_gpus
from runfare.config import values
from runfare.config.section import Keys, at, read_section
from runfare.util.errors import InputError

_TEXT_KEYS = ("vendor", "architecture", "segment", "link")
_WHOLE_KEYS = ("pcie_gen", "pcie_lanes")

GPU_KEYS: Keys = {
    key: values.text if key in _TEXT_KEYS else values.whole if key in _WHOLE_KEYS else values.positive(values.number)
    for key in Gpu.__struct_fields__
    if key != "gpu"
}


def read_gpus(tables: dict[str, Any], aliases: dict[str, Any]) -> GpuCatalog:
    added = [_read_gpu(name, raw) for name, raw in tables.items()]
    catalog = GpuCatalog(added)
    if not aliases:
        return catalog
    resolved = {}
    for label, name in aliases.items():
        with at(f"aliases.{label}"):
            resolved[label] = catalog.require(values.text(name)).gpu
    return GpuCatalog(added, resolved)


def _read_gpu(name: str, raw: object) -> Gpu:
    """Under a built-in id, the keys given correct that GPU."""
    where = f"gpus.{name}"
    built_in = built_in_gpus().get(name.upper())
    given = (asdict(built_in) if built_in else {"gpu": name}) | read_section(where, raw, GPU_KEYS)
    with at(where):
        missing = [key for key in ("vram_gb", "mem_bw_gbs") if key not in given]
        if not (given.get("bf16_dense_tflops") or given.get("fp16_dense_tflops")):
            missing.append("bf16_dense_tflops")
        if missing:
            raise InputError(f"needs {' and '.join(missing)}")
    return Gpu(**given)
