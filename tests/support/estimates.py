"""Asking the speed and memory model in process, in the words of `runfare estimate --batch`."""

from pathlib import Path

from runfare.catalog.labels import GpuCatalog
from runfare.catalog.models import find_model
from runfare.recommender.job import Job
from runfare.report.estimate import report_of
from runfare.services.estimate import recorded_request

GPUS = GpuCatalog()


def job(model, **settings):
    return Job(model=find_model(model, Path()), **settings)


def estimate(model, gpu, gpus=GPUS, **cells):
    cells = {column: str(cell) for column, cell in cells.items()}
    return report_of(recorded_request({"model": model, "gpu": gpu, **cells}, gpus, Path()), None)


def speed(model, gpu, **cells):
    return estimate(model, gpu, **cells).tokens_per_s_per_gpu
