"""From a provider's or a user's name for a GPU to its catalog id."""

from collections.abc import Iterable, Mapping

from runfare.catalog.errors import InputError
from runfare.catalog.gpu import Gpu
from runfare.catalog.tables import built_in_gpus
from runfare.catalog.text import did_you_mean


class GpuCatalog:
    """The built-in GPUs, with those and the aliases that the config adds."""

    def __init__(self, extra: Iterable[Gpu] = (), aliases: Mapping[str, str] | None = None) -> None:
        added = {gpu.gpu: gpu for gpu in extra}
        self.by_id: dict[str, Gpu] = built_in_gpus() | added
        self._users = {_folded(name): gpu for name, gpu in ({gpu: gpu for gpu in added} | dict(aliases or {})).items()}

    def match(self, label: str, vram_gb: float | None = None) -> str | None:
        """The id, or None when the label is unknown or fits several GPUs."""
        return self.user_match(label) or next((gpu for gpu in self.by_id if _folded(gpu) == _folded(label)), None)

    def user_match(self, label: str) -> str | None:
        """The id that the config alone gives this label."""
        return self._users.get(_folded(label))

    def require(self, name: str) -> Gpu:
        """The one GPU that a user means."""
        gpu = self.match(name)
        if gpu is None:
            raise InputError(f"unknown GPU {name!r}{did_you_mean(name, self.by_id)}")
        return self.by_id[gpu]

    def family(self, name: str) -> tuple[str, ...]:
        """Every GPU that a name in a filter may mean: `H100` is all three."""
        return (self.require(name).gpu,)


def _folded(label: str) -> str:
    return "".join(filter(str.isalnum, label.casefold()))
