"""What sampling adds to a step of GRPO. These are allowances: the fit covers only the policy update."""

from msgspec.structs import replace

from runfare.recommender.job import Fit, Job

# A whole step over its update: 2 to 3 in verl's published runs with a fast engine, and 5 or more without one.
STEP_OVER_UPDATE = 3.0
STEP_SPREAD = 2.0
ENGINE_SHARE = 0.3  # of each GPU's memory, which TRL gives to vLLM on the same GPUs

WARNING = (
    f"GRPO's time is a rough guess, with a wide range: sampling is taken to make a step {STEP_OVER_UPDATE:g} times as "
    "long as its update, but that depends on the engine and the length of the answers. Measure a short trial."
)


def training_vram_gb(job: Job, vram_gb: float) -> float:
    """What the sampling engine leaves."""
    return vram_gb * (1 - ENGINE_SHARE) if job.objective_spec.generates else vram_gb


def least_vram_gb(job: Job, training_gb: float) -> float:
    return training_gb / training_vram_gb(job, 1)


def whole_step_speeds(update: float, low: float, high: float) -> tuple[float, float, float]:
    """The speed and its range, from those of the update alone."""
    return update / STEP_OVER_UPDATE, low / STEP_OVER_UPDATE / STEP_SPREAD, high / STEP_OVER_UPDATE * STEP_SPREAD


def with_generation(job: Job, update: Fit, vram_gb: float) -> Fit:
    if not job.objective_spec.generates:
        return update
    speed, low, high = whole_step_speeds(update.tokens_per_s, update.low, update.high)
    memory_gb = update.memory_gb + ENGINE_SHARE * vram_gb
    warning = " ".join(filter(None, (WARNING, update.warning)))
    return replace(update, tokens_per_s=speed, low=low, high=high, memory_gb=memory_gb, warning=warning)
