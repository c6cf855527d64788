"""How long a workload trains on given hardware: as measured, else scaled from a measurement, else modelled."""

import math
from collections.abc import Mapping

from msgspec import Struct

from runfare.catalog.gpu import Gpu, Precision
from runfare.recommender.job import Fit, Job, Launch, TooBig
from runfare.recommender.performance.classes import class_speed
from runfare.recommender.performance.ranges import class_spread, ratio_spread
from runfare.recommender.performance.search import best_fit, peak_tokens_per_s, unchecked_speed
from runfare.recommender.performance.serving import serving_fit
from runfare.recommender.performance.setup import GPUS_PER_SERVER
from runfare.recommender.plan import Basis
from runfare.recommender.workload import Measurement, Workload

MEASURED_SPREAD = 1.05  # an allowance for another host than the one measured
_SAME_CARD_VRAM = 0.9  # providers round and under-report; further below the datasheet it is another card
_TRAINING_OVER_SERVING_FLOPS = 3


class Hardware(Struct, frozen=True):
    gpu: Gpu
    vram_gb: float
    instance_gpus: int
    instances: int

    @classmethod
    def usual(cls, gpu: Gpu, count: int) -> "Hardware":
        """So many GPUs in as few servers as hold them."""
        return cls(gpu, gpu.vram_gb, count, 1)

    @property
    def count(self) -> int:
        return self.instance_gpus * self.instances

    @property
    def gpus_per_node(self) -> int:
        """A cluster sold as one instance is still made of servers."""
        is_cluster = self.instance_gpus > GPUS_PER_SERVER and self.instance_gpus % GPUS_PER_SERVER == 0
        return GPUS_PER_SERVER if is_cluster else self.instance_gpus

    @property
    def nodes(self) -> int:
        return self.count // self.gpus_per_node


class Pace(Struct, frozen=True, kw_only=True):
    hours: float
    low_hours: float
    high_hours: float
    basis: Basis
    precision: Precision
    memory_gb: float | None = None
    launch: Launch | None = None


class Sizer:
    def __init__(self, workload: Workload, gpus: Mapping[str, Gpu]) -> None:
        self.workload = workload
        self._gpus = gpus
        self._paces: dict[tuple[Hardware, bool], Pace | TooBig | None] = {}
        self._work: dict[Measurement, float] = {}

    def pace(self, hardware: Hardware, *, fp8: bool) -> Pace | TooBig | None:
        """None when nothing says how fast this hardware is."""
        key = (hardware, fp8)
        if key in self._paces:
            return self._paces[key]
        pace = self._paces[key] = self._find_pace(hardware, "fp8" if fp8 else hardware.gpu.half_precision)
        return pace

    def share_of_peak(self, measurement: Measurement) -> float | None:
        """Above 1, the measurement is faster than the hardware can be."""
        job, tokens = self.workload.job, self.workload.tokens
        if job is None or tokens is None:
            return None
        peak = self._peak(job, self._gpus[measurement.gpu], measurement.gpu_count, measurement.precision)
        return tokens / (measurement.hours * 3600) / peak

    def _find_pace(self, hardware: Hardware, precision: Precision) -> Pace | TooBig | None:
        workload = self.workload
        if workload.measured and (measurement := self._measurement_of(hardware, precision)):
            return self._measured(measurement, hardware, precision)
        if workload.measured_only or hardware.gpu.peak_tflops(precision) is None:
            return None
        if workload.memory_gb and workload.memory_gb > hardware.vram_gb:
            return TooBig(needed_gb=workload.memory_gb)
        if workload.job is None:
            return None if precision == "fp8" else self._by_class(hardware, precision)
        fit = self._fit(workload.job, hardware, precision)
        if fit is None or isinstance(fit, TooBig):
            return fit
        if workload.measured:
            return self._calibrated(workload.job, fit, hardware, precision)
        assert workload.tokens is not None  # a workload is sized by tokens or by measurements
        work = workload.tokens / 3600
        return _pace_of(fit, work / fit.tokens_per_s, work / fit.high, work / fit.low, "modelled", precision)

    def _fit(self, job: Job, hardware: Hardware, precision: Precision) -> Fit | TooBig | None:
        gpu, vram_gb = hardware.gpu, hardware.vram_gb
        if self.workload.kind == "training":
            return best_fit(
                job,
                gpu,
                vram_gb=vram_gb,
                gpus_per_node=hardware.gpus_per_node,
                nodes=hardware.nodes,
                precision=precision,
            )
        if hardware.nodes > 1:
            return None  # the serving model covers one server
        return serving_fit(job, gpu, vram_gb=vram_gb, gpu_count=hardware.count, precision=precision)

    def _measurement_of(self, hardware: Hardware, precision: Precision) -> Measurement | None:
        usual = Hardware.usual(hardware.gpu, hardware.count)
        differs = hardware.nodes > usual.nodes or hardware.vram_gb < _SAME_CARD_VRAM * usual.vram_gb
        if differs and not self.workload.measured_only:
            return None
        wanted = (hardware.gpu.gpu, hardware.count, precision == "fp8")
        return next((m for m in self.workload.measured if (m.gpu, m.gpu_count, m.precision == "fp8") == wanted), None)

    def _measured(self, measurement: Measurement, hardware: Hardware, precision: Precision) -> Pace:
        job, hours = self.workload.job, measurement.hours
        fit = self._fit(job, hardware, precision) if job and hardware.gpu.peak_tflops(precision) else None
        return Pace(
            hours=hours,
            low_hours=hours / MEASURED_SPREAD,
            high_hours=hours * MEASURED_SPREAD,
            basis="measured",
            precision="fp16" if measurement.precision == "fp16" else precision,
            memory_gb=fit.memory_gb if isinstance(fit, Fit) else self.workload.memory_gb,
        )

    def _calibrated(self, job: Job, fit: Fit, hardware: Hardware, precision: Precision) -> Pace:
        anchor = self._nearest_measurement(hardware, precision)
        if anchor not in self._work:
            self._work[anchor] = anchor.hours * self._modelled_speed(job, anchor)
        hours = self._work[anchor] / fit.tokens_per_s
        # The error that is common to all GPUs cancels; on the measured GPU, so does the card's own.
        spread = ratio_spread() if self.workload.kind == "training" else math.sqrt(fit.high / fit.low)
        if anchor.gpu == hardware.gpu.gpu:
            spread = math.sqrt(spread)
        least = (self.workload.tokens or 0) / self._peak(job, hardware.gpu, hardware.count, precision) / 3600
        hours = max(hours, least)
        return _pace_of(fit, hours, max(hours / spread, least), hours * spread, "calibrated", precision)

    def _modelled_speed(self, job: Job, measurement: Measurement) -> float:
        """What the model says of a measured setup, even one that it thinks too big: the user has run it."""
        gpu = self._gpus[measurement.gpu]
        precision = _precision_on(gpu, measurement.precision)
        hardware = Hardware.usual(gpu, measurement.gpu_count)
        if self.workload.kind == "training":
            fit = self._fit(job, hardware, precision)
            if isinstance(fit, Fit):
                return fit.tokens_per_s
            return unchecked_speed(
                job, gpu, gpus_per_node=hardware.gpus_per_node, nodes=hardware.nodes, precision=precision
            )
        vram_gb = gpu.vram_gb
        while True:
            served = serving_fit(job, gpu, vram_gb=vram_gb, gpu_count=hardware.count, precision=precision)
            if isinstance(served, Fit):
                return served.tokens_per_s
            vram_gb = 1.25 * max(vram_gb, served.needed_gb)

    def _by_class(self, hardware: Hardware, precision: Precision) -> Pace | TooBig:
        name = self.workload.workload_class
        assert name is not None  # without a model or measured_only, the config requires a class
        if self.workload.memory_gb is None:
            smallest_known_to_fit = min(self._gpus[m.gpu].vram_gb for m in self.workload.measured)
            if hardware.vram_gb < _SAME_CARD_VRAM * smallest_known_to_fit:
                return TooBig(needed_gb=smallest_known_to_fit)
        anchor = self._nearest_measurement(hardware, precision)
        measured, here = (
            class_speed(name, each.gpu, gpus_per_node=each.gpus_per_node, nodes=each.nodes)
            for each in (Hardware.usual(self._gpus[anchor.gpu], anchor.gpu_count), hardware)
        )
        hours, spread = anchor.hours * measured / here, class_spread(name)
        return Pace(
            hours=hours,
            low_hours=hours / spread,
            high_hours=hours * spread,
            basis="calibrated",
            precision=precision,
            memory_gb=self.workload.memory_gb,
        )

    def _nearest_measurement(self, hardware: Hardware, precision: Precision) -> Measurement:
        def distance(measurement: Measurement) -> tuple[bool, bool, float]:
            other = self._gpus[measurement.gpu]
            ratios = (
                other.half_tflops / hardware.gpu.half_tflops,
                other.mem_bw_gbs / hardware.gpu.mem_bw_gbs,
                measurement.gpu_count / hardware.count,
            )
            other_precision = (measurement.precision == "fp8") != (precision == "fp8")
            return (other != hardware.gpu, other_precision, sum(abs(math.log(ratio)) for ratio in ratios))

        return min(self.workload.measured, key=distance)

    def _peak(self, job: Job, gpu: Gpu, count: int, precision: Precision) -> float:
        peak = peak_tokens_per_s(job, gpu, count, _precision_on(gpu, precision))
        return peak * _TRAINING_OVER_SERVING_FLOPS if self.workload.kind == "inference" else peak


def _precision_on(gpu: Gpu, precision: Precision) -> Precision:
    return precision if gpu.peak_tflops(precision) else gpu.half_precision


def _pace_of(fit: Fit, hours: float, low: float, high: float, basis: Basis, precision: Precision) -> Pace:
    return Pace(
        hours=hours,
        low_hours=low,
        high_hours=high,
        basis=basis,
        precision=precision,
        memory_gb=fit.memory_gb,
        launch=fit.launch,
    )
