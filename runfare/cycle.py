"""The released name of `runfare.services.refresh`."""

from runfare.services.refresh import CycleResult, run_cycle

__all__ = ["CycleResult", "run_cycle"]
