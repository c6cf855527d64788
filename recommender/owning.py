"""Rent against own."""

from collections.abc import Mapping
from datetime import datetime

from runfare.catalog.gpu import Gpu
from runfare.catalog.offer import HOURS_PER_MONTH
from runfare.recommender.bill import monthly_usd
from runfare.recommender.insight import Owning
from runfare.recommender.pace import Hardware, Pace
from runfare.recommender.plan import Plan
from runfare.recommender.sizing import Sizer


def compare_owning(sizer: Sizer, rented: Plan, gpus: Mapping[str, Gpu], now: datetime) -> Owning | None:
    """None when no machine is described, or when the job does not run on it."""
    workload, own = sizer.workload, sizer.workload.own
    pace = _owned_pace(sizer, gpus)
    if own is None or pace is None:
        return None
    hours = pace.hours / workload.utilisation
    watts = gpus[own.gpu].tdp_w or 0.0 if own.watts is None else own.watts
    kwh = hours * watts * own.gpu_count / 1000
    power_usd = kwh * own.usd_per_kwh
    runs_per_month = HOURS_PER_MONTH / hours * (own.utilisation or 1.0)
    if own.utilisation is None and workload.runs_per_month:
        runs_per_month = min(runs_per_month, workload.runs_per_month)
    value_lost = (own.price_usd - own.resale_usd) * own.gpu_count
    rent_per_month = runs_per_month * rented.invoice_usd
    if rented.term_months:
        hourly = rented.usd_per_gpu_hour * rented.gpu_count
        rent_per_month = monthly_usd(runs_per_month, rented.invoice_usd, rented.hours, hourly, rented.disk_usd)
    saved_per_month = rent_per_month - power_usd * runs_per_month
    allowed = workload.hours_allowed(now)
    return Owning(
        gpu=own.gpu,
        gpu_count=own.gpu_count,
        run_hours=hours,
        misses_deadline=allowed is not None and hours > allowed,
        kwh_per_run=kwh,
        power_usd_per_run=power_usd,
        first_run_usd=own.price_usd * own.gpu_count + power_usd,
        usd_per_run=power_usd + value_lost / (own.life_months * runs_per_month),
        rent_usd_per_run=rent_per_month / runs_per_month,
        runs_per_month=runs_per_month,
        payback_months=value_lost / saved_per_month if saved_per_month > 0 else None,
    )


def _owned_pace(sizer: Sizer, gpus: Mapping[str, Gpu]) -> Pace | None:
    own = sizer.workload.own
    if own is None:
        return None
    hardware = Hardware.usual(gpus[own.gpu], own.gpu_count)
    paces = [sizer.pace(hardware, fp8=fp8) for fp8 in {False, sizer.workload.fp8}]
    return min((pace for pace in paces if isinstance(pace, Pace)), key=lambda pace: pace.hours, default=None)
