"""Reading `[watches.NAME]`."""

from collections.abc import Collection

from runfare.catalog.labels import GpuCatalog
from runfare.catalog.providers import provider_id
from runfare.config import values
from runfare.config.section import Keys, at, read_section
from runfare.config.workload_keys import KEYS as WORKLOAD_KEYS
from runfare.recommender.alerts.watches import Watch
from runfare.util.errors import InputError
from runfare.util.text import did_you_mean

_AS_IN_A_WORKLOAD = ("gpus", "gpu_count", "tiers", "providers", "exclude_providers", "regions", "stock", "notify")
KEYS: Keys = {key: WORKLOAD_KEYS[key] for key in _AS_IN_A_WORKLOAD} | {
    "below_usd_per_gpu_hour": values.positive(values.money)
}


def read_watch(name: str, raw: object, gpus: GpuCatalog, channels: Collection[str]) -> Watch:
    where = f"watches.{name}"
    given = read_section(where, raw, KEYS)
    names = given.pop("gpus", ())
    with at(where):
        if not names:
            raise InputError('needs gpus, such as ["H100"]')
    with at(f"{where}.gpus"):
        cards = tuple(dict.fromkeys(gpu for each in names for gpu in gpus.family(each)))
    with at(f"{where}.notify"):
        for channel in given.get("notify", ()):
            if channel not in channels:
                raise InputError(f"there is no [notify.{channel}]{did_you_mean(channel, channels)}")
    for key in ("providers", "exclude_providers"):
        given[key] = tuple(map(provider_id, given.get(key, ())))
    return Watch(name=name, gpus=cards, gpu_names=names, gpu_counts=given.pop("gpu_count", ()), **given)
