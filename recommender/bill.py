"""Billing: from hours of training to hours rented, hours billed and dollars."""

import math

from msgspec import Struct

from runfare.catalog.offer import Offer
from runfare.recommender.workload import Workload
from runfare.util.units import HOURS_PER_MONTH

_FLOAT_NOISE = 1e-9  # so that exactly ten hours is not rounded up to ten hours and a minute
_MAX_EXPOSURE = 50.0  # interruptions in one checkpoint interval; a cap, so that the exponential cannot overflow


class Bill(Struct, frozen=True):
    """The bill for a run on one set of terms, as a function of the instance's price."""

    instance_hours: float  # billed
    disk_usd: float
    wait_usd: float

    @classmethod
    def of(cls, workload: Workload, terms: Offer, instances: int, hours: float) -> "Bill":
        extra_gb = max((workload.disk_gb or 0.0) - terms.included_disk_gb * instances, 0.0)
        return cls(
            instance_hours=_billed_hours(workload, terms, hours) * instances,
            disk_usd=extra_gb * terms.disk_usd_per_gb_month * hours / HOURS_PER_MONTH,
            wait_usd=wait_usd(workload, hours),
        )

    def invoice_usd(self, usd_per_hour: float) -> float:
        return usd_per_hour * self.instance_hours + self.disk_usd

    def total_usd(self, usd_per_hour: float) -> float:
        return usd_per_hour * self.instance_hours + self.disk_usd + self.wait_usd


def rented_hours(workload: Workload, train_hours: float, *, spot_instances: int) -> float:
    """Start-up, training, and on spot the work redone and the restarts after interruptions."""
    startup = workload.startup.total_seconds() / 3600
    rate = workload.interruptions_per_day / 24 * spot_instances
    if rate == 0 or not workload.kind_spec.loses_work_on_preemption:
        return startup + train_hours
    # Daly's expected time for random failures: an interval is redone until it completes without one.
    exposure = min(rate * min(workload.checkpoint_every.total_seconds() / 3600, train_hours), _MAX_EXPOSURE)
    retries = math.expm1(exposure) / exposure if exposure else 1.0
    return startup + train_hours * retries * math.exp(min(rate * startup, _MAX_EXPOSURE))


def monthly_usd(runs: float, invoice_usd: float, hours: float, usd_per_hour: float, disk_usd: float) -> float:
    """The cost of a month of runs. They share a commitment, so it is at most the cost of holding the machines."""
    return min(runs * invoice_usd, max(HOURS_PER_MONTH, runs * hours) * usd_per_hour + runs * disk_usd)


def wait_usd(workload: Workload, hours: float) -> float:
    return hours / 24 * workload.wait_usd_per_day


def _billed_hours(workload: Workload, offer: Offer, hours: float) -> float:
    if not workload.kind_spec.rounds_billing:
        return hours
    seconds = hours * 3600
    unit = offer.billing_seconds or 1
    billed = max(math.ceil(seconds / unit - _FLOAT_NOISE) * unit, offer.minimum_seconds, unit) / 3600
    if offer.term_months is None:
        return billed
    term = offer.term_months * HOURS_PER_MONTH
    in_full = max(math.ceil(hours / term - _FLOAT_NOISE) * term, billed)
    if workload.spread_commitment and workload.runs_per_month:
        return min(in_full, max(billed, HOURS_PER_MONTH / workload.runs_per_month))
    return in_full
