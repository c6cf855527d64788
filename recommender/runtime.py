"""Some hardware, and what the model says of a job on it."""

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


class Runtime(Struct, frozen=True, kw_only=True):
    hours: float
    low_hours: float
    high_hours: float
    basis: Basis
    precision: Precision
    memory_gb: float | None = None
    launch: Launch | None = None
    warning: str | None = None  # for a person who is about to rent it


class JobModel(Struct, frozen=True):
    """The training or the serving model of one job."""

    job: Job
    serving: bool

    def fit(self, hardware: Hardware, precision: Precision) -> Fit | TooBig | None:
        job, gpu, vram_gb, nodes = self.job, hardware.gpu, hardware.vram_gb, hardware.nodes
        if not self.serving:
            return best_fit(
                job, gpu, vram_gb=vram_gb, gpus_per_node=hardware.gpus_per_node, nodes=nodes, precision=precision
            )
        if nodes > 1:
            return None  # the serving model covers one server
        return serving_fit(job, gpu, vram_gb=vram_gb, gpu_count=hardware.count, precision=precision)

    def speed_regardless(self, hardware: Hardware, precision: Precision) -> float:
        """Tokens a second, even where the model thinks the job too big."""
        job, gpu, vram_gb = self.job, hardware.gpu, hardware.vram_gb
        if isinstance(fit := self.fit(hardware, precision), Fit):
            return fit.tokens_per_s
        if not self.serving:
            return unchecked_speed(
                job, gpu, gpus_per_node=hardware.gpus_per_node, nodes=hardware.nodes, precision=precision
            )
        while True:
            served = serving_fit(job, gpu, vram_gb=vram_gb, gpu_count=hardware.count, precision=precision)
            if isinstance(served, Fit):
                return served.tokens_per_s
            vram_gb = 1.25 * max(vram_gb, served.needed_gb)

    def peak(self, hardware: Hardware, precision: Precision) -> float:
        peak = peak_tokens_per_s(self.job, hardware.gpu, hardware.count, precision)
        return peak * _TRAINING_OVER_SERVING_FLOPS if self.serving else peak


SAME_CARD_VRAM = 0.9  # providers round and under-report; further below the datasheet it is another card

# Allowances, not measurements: the published runs say little about these.
_SPREAD_PER_DOUBLING = 1.03  # of the GPU count, away from the one measured
_SPREAD_OF_A_NETWORK = 1.10  # between one server and several
_ATTAINABLE_SHARE_OF_PEAK = 0.9

_CAPPED = "Scaled from your measurement, {gpu} would outrun its hardware, so it is held to an optimistic ceiling."
_UNCHECKED = "The memory model says that this does not fit {gpu}. It is ranked because you ran it in no more memory."


class Calibration:
    def __init__(self, workload: Workload, gpus: Mapping[str, Gpu]) -> None:
        self._workload, self._gpus = workload, gpus
        self._work: dict[Measurement, float] = {}

    def hardware_of(self, measurement: Measurement) -> Hardware:
        return Hardware.usual(self._gpus[measurement.gpu], measurement.gpu_count)

    def by_model(
        self, model: JobModel, fit: Fit | TooBig, hardware: Hardware, precision: Precision
    ) -> Runtime | TooBig:
        if isinstance(fit, TooBig) and not self._known_to_fit(hardware, precision):
            return fit
        found = fit if isinstance(fit, Fit) else None
        anchor = self._nearest(hardware, precision)
        if anchor not in self._work:
            self._work[anchor] = anchor.hours * model.speed_regardless(
                self.hardware_of(anchor), self.precision_of(anchor)
            )
        modelled = found.tokens_per_s if found else model.speed_regardless(hardware, precision)
        scaled = self._work[anchor] / modelled
        least = (self._workload.tokens or 0) / max(_ceiling(model, found, hardware, precision), modelled) / 3600
        hours, spread = max(scaled, least), self._spread(model, found, anchor, hardware)
        warning = _UNCHECKED if found is None else _CAPPED if scaled < least else None
        return Runtime(
            hours=hours,
            low_hours=max(hours / spread, least),
            high_hours=hours * spread,
            basis="calibrated",
            precision=precision,
            memory_gb=found.memory_gb if found else None,
            launch=found.launch if found else None,
            warning=warning and warning.format(gpu=f"{hardware.count} × {hardware.gpu.gpu}"),
        )

    def by_class(self, name: str, hardware: Hardware, precision: Precision) -> Runtime | TooBig:
        if self._workload.memory_gb is None:
            smallest_known_to_fit = min(self._gpus[m.gpu].vram_gb for m in self._workload.measured)
            if hardware.vram_gb < SAME_CARD_VRAM * smallest_known_to_fit:
                return TooBig(needed_gb=smallest_known_to_fit)
        anchor = self._nearest(hardware, precision)
        measured, here = (
            class_speed(name, each.gpu, gpus_per_node=each.gpus_per_node, nodes=each.nodes)
            for each in (self.hardware_of(anchor), hardware)
        )
        hours = anchor.hours * measured / here
        spread = class_spread(name) * _scaling_spread(self.hardware_of(anchor), hardware)
        return Runtime(
            hours=hours,
            low_hours=hours / spread,
            high_hours=hours * spread,
            basis="calibrated",
            precision=precision,
            memory_gb=self._workload.memory_gb or None,
        )

    def precision_of(self, measurement: Measurement) -> Precision:
        return self._gpus[measurement.gpu].usable_precision(measurement.precision)

    def _known_to_fit(self, hardware: Hardware, precision: Precision) -> bool:
        """The user's run outranks the memory model: as many GPUs with as much memory will hold it too."""
        return any(
            each.gpu_count <= hardware.count
            and self._gpus[each.gpu].vram_gb <= hardware.vram_gb
            and (each.precision != "fp8" or precision == "fp8")
            for each in self._workload.measured
        )

    def _spread(self, model: JobModel, fit: Fit | None, anchor: Measurement, hardware: Hardware) -> float:
        """The error common to all GPUs cancels; on the measured GPU, so does the card's own."""
        uncalibrated = fit.tokens_per_s / fit.low if fit else math.inf
        between_cards = uncalibrated if model.serving and fit else ratio_spread()
        card = math.sqrt(between_cards) if anchor.gpu == hardware.gpu.gpu else between_cards
        return min(card * _scaling_spread(self.hardware_of(anchor), hardware), uncalibrated)

    def _nearest(self, hardware: Hardware, precision: Precision) -> Measurement:
        def distance(measurement: Measurement) -> tuple[bool, bool, float]:
            other = self._gpus[measurement.gpu]
            ratios = (
                other.half_tflops / hardware.gpu.half_tflops,
                other.mem_bw_gbs / hardware.gpu.mem_bw_gbs,
                measurement.gpu_count / hardware.count,
            )
            other_precision = (measurement.precision == "fp8") != (precision == "fp8")
            return (other != hardware.gpu, other_precision, sum(abs(math.log(ratio)) for ratio in ratios))

        return min(self._workload.measured, key=distance)


def _scaling_spread(measured: Hardware, other: Hardware) -> float:
    network = _SPREAD_OF_A_NETWORK if (measured.nodes > 1) != (other.nodes > 1) else 1.0
    return network * math.pow(_SPREAD_PER_DOUBLING, abs(math.log2(other.count / measured.count)))


def _ceiling(model: JobModel, fit: Fit | None, hardware: Hardware, precision: Precision) -> float:
    """Tokens a second that no software could beat. Checkpointing repeats the forward pass."""
    passes = 3 if model.job.method == "full" else 2
    useful = passes / (passes + 1) if fit and fit.launch.checkpointing else 1.0
    return model.peak(hardware, precision) * useful * _ATTAINABLE_SHARE_OF_PEAK


MEASURED_SPREAD = 1.05  # an allowance for another host than the one measured


class RuntimeEstimator:
    def __init__(self, workload: Workload, gpus: Mapping[str, Gpu]) -> None:
        self.workload = workload
        self._model = JobModel(workload.job, workload.kind == "inference") if workload.job else None
        self._calibration = Calibration(workload, gpus)
        self._runtimes: dict[tuple[Hardware, bool], Runtime | TooBig | None] = {}

    def runtime(self, hardware: Hardware, *, fp8: bool) -> Runtime | TooBig | None:
        """None when nothing says how fast this hardware is."""
        key = (hardware, fp8)
        if key in self._runtimes:
            return self._runtimes[key]
        runtime = self._runtimes[key] = self._estimate(hardware, "fp8" if fp8 else hardware.gpu.half_precision)
        return runtime

    def share_of_peak(self, measurement: Measurement) -> float | None:
        """Above 1, the measurement is faster than the hardware can be."""
        if self._model is None or self.workload.tokens is None:
            return None
        peak = self._model.peak(self._calibration.hardware_of(measurement), self._calibration.precision_of(measurement))
        return self.workload.tokens / (measurement.hours * 3600) / peak

    def _estimate(self, hardware: Hardware, precision: Precision) -> Runtime | TooBig | None:
        workload, model = self.workload, self._model
        if workload.measured and (measurement := self._measurement_of(hardware, precision)):
            return self._measured(measurement, hardware, precision)
        if workload.measured_only or hardware.gpu.peak_tflops(precision) is None:
            return None
        if workload.memory_gb and workload.memory_gb > hardware.vram_gb:
            return TooBig(needed_gb=workload.memory_gb)
        if workload.workload_class and precision != "fp8":
            return self._calibration.by_class(workload.workload_class, hardware, precision)
        if model is None or (fit := model.fit(hardware, precision)) is None:
            return None
        if workload.measured:
            return self._calibration.by_model(model, fit, hardware, precision)
        return fit if isinstance(fit, TooBig) else self._modelled(fit, precision)

    def _measurement_of(self, hardware: Hardware, precision: Precision) -> Measurement | None:
        usual = Hardware.usual(hardware.gpu, hardware.count)
        differs = hardware.nodes > usual.nodes or hardware.vram_gb < SAME_CARD_VRAM * usual.vram_gb
        if differs and not self.workload.measured_only:
            return None
        wanted = (hardware.gpu.gpu, hardware.count, precision == "fp8")
        return next((m for m in self.workload.measured if (m.gpu, m.gpu_count, m.precision == "fp8") == wanted), None)

    def _measured(self, measurement: Measurement, hardware: Hardware, precision: Precision) -> Runtime:
        model, hours = self._model, measurement.hours
        fit = model.fit(hardware, precision) if model and hardware.gpu.peak_tflops(precision) else None
        return Runtime(
            hours=hours,
            low_hours=hours / MEASURED_SPREAD,
            high_hours=hours * MEASURED_SPREAD,
            basis="measured",
            precision="fp16" if measurement.precision == "fp16" else precision,
            memory_gb=fit.memory_gb if isinstance(fit, Fit) else self.workload.memory_gb,
        )

    def _modelled(self, fit: Fit, precision: Precision) -> Runtime:
        assert self.workload.tokens is not None  # a workload is sized by tokens or by measurements
        work = self.workload.tokens / 3600
        return Runtime(
            hours=work / fit.tokens_per_s,
            low_hours=work / fit.high,
            high_hours=work / fit.low,
            basis="modelled",
            precision=precision,
            memory_gb=fit.memory_gb,
            launch=fit.launch,
        )
