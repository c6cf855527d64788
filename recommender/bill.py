"""Billing: from hours of training to hours rented, hours billed and dollars."""

import math

from msgspec import Struct

from runfare.catalog.offer import Offer
from runfare.recommender.needs import Needs
from runfare.recommender.workload import Workload
from runfare.util.units import HOURS_PER_MONTH

ASSUMED_MBPS = 1000.0  # for an offer that states no speed; about the median of marketplace hosts

_FLOAT_NOISE = 1e-9  # so that exactly ten hours is not rounded up to ten hours and a minute
_MAX_EXPOSURE = 50.0  # interruptions in one checkpoint interval; a cap, so that the exponential cannot overflow


class Bill(Struct, frozen=True, gc=False):
    """The bill for a run on one set of terms, as a function of the instance's price and the user's credit."""

    hours: float  # until done
    download_hours: float
    instance_hours: float  # billed
    disk_usd: float
    transfer_usd: float
    setup_usd: float
    wait_usd: float

    @classmethod
    def of(cls, workload: Workload, terms: Offer, needs: Needs, work_hours: float) -> "Bill":
        instances, download = needs.instances, download_hours(workload, needs.download_gb, terms.download_mbps)
        hours, restarts = _rented(workload, work_hours, download, instances if terms.tier == "spot" else 0)
        starts = instances + restarts  # an interruption replaces one instance
        extra_gb = max(needs.disk_gb - terms.included_disk_gb * instances, 0.0)
        transfer_usd = needs.download_gb * starts * (terms.download_usd_per_gb or 0.0)
        transfer_usd += needs.upload_gb * (terms.upload_usd_per_gb or 0.0)
        once = not workload.kind_spec.continuous  # a server's one-off costs are no part of its price for a token
        return cls(
            hours,
            download * (1 + restarts),
            _billed_hours(workload, terms, hours) * instances,
            extra_gb * terms.disk_usd_per_gb_month * hours / HOURS_PER_MONTH,
            transfer_usd,
            (terms.setup_fee_usd or 0.0) * instances * once,
            wait_usd(workload, hours),
        )

    @property
    def extras_usd(self) -> float:
        """What is charged besides the hours."""
        return self.disk_usd + self.transfer_usd + self.setup_usd

    def charged_usd(self, usd_per_hour: float) -> float:
        """Before credits."""
        return usd_per_hour * self.instance_hours + self.disk_usd + self.transfer_usd + self.setup_usd

    def total_usd(self, usd_per_hour: float, credit_usd: float) -> float:
        return max(self.charged_usd(usd_per_hour) - credit_usd, 0.0) + self.wait_usd


def download_hours(workload: Workload, gigabytes: float, mbps: float | None) -> float:
    """The time that one download adds to a start.

    An unstated speed is only a guess, so it adds no more than the guess exceeds the start-up allowance by, and nothing
    where the user allows no start-up at all.
    """
    hours = gigabytes * 8000 / (mbps or ASSUMED_MBPS) / 3600
    if mbps:
        return hours
    return max(hours - workload.startup.total_seconds() / 3600, 0.0) if workload.startup else 0.0


def rented_hours(workload: Workload, train_hours: float, *, spot_instances: int) -> float:
    """Start-up, training, and on spot the work redone and the restarts after interruptions; without downloads."""
    return _rented(workload, train_hours, 0.0, spot_instances)[0]


def _rented(workload: Workload, work_hours: float, download: float, spot_instances: int) -> tuple[float, float]:
    """The hours until done, and the expected number of restarts, of which one that is cut short counts in part."""
    start = workload.startup.total_seconds() / 3600 + download
    rate = workload.interruptions_per_day / 24 * spot_instances
    if rate == 0 or not workload.kind_spec.loses_work_on_preemption:
        return start + work_hours, 0.0
    # Daly's expected time for random failures: an interval is redone until it completes without one.
    exposure = min(rate * min(workload.checkpoint_every.total_seconds() / 3600, work_hours), _MAX_EXPOSURE)
    working = work_hours * (math.expm1(exposure) / exposure if exposure else 1.0)
    restarting = working * math.expm1(min(rate * start, _MAX_EXPOSURE))
    return start + working + restarting, restarting / start if start else working * rate


def monthly_usd(runs: float, charged_usd: float, hours: float, usd_per_hour: float, extras_usd: float) -> float:
    """The cost of a month of runs. They share a commitment, so it is at most the cost of holding the machines."""
    return min(runs * charged_usd, max(HOURS_PER_MONTH, runs * hours) * usd_per_hour + runs * extras_usd)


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
