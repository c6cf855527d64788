"""Writing the digest's folder, with a launch file for each workload's pick."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from runfare.config.settings import Settings
from runfare.launch.formats import FORMATS
from runfare.launch.request import LaunchRequest
from runfare.recommender.plan import Plan
from runfare.report import site
from runfare.report.page.workload import OfferedFile
from runfare.report.result import Results, WorkloadResult
from runfare.storage.database import Database
from runfare.util.errors import RunfareError


def write_site(site_dir: Path, settings: Settings, results: Results, db: Database | None) -> Path:
    return site.write_site(site_dir, settings, results, db, partial(_launch_file, settings, results))


def _launch_file(
    settings: Settings, results: Results, result: WorkloadResult, plans: Sequence[Plan]
) -> OfferedFile | None:
    """In the format that can ask for the earliest of the plans."""
    request = LaunchRequest(
        workload=result.workload,
        ranking=result.ranking,
        plans=plans,
        gpus=settings.gpus.by_id,
        notices=results.notices,
    )
    files = []
    for name, write in FORMATS.items():
        with suppress(RunfareError):  # this launcher can ask for none of them
            file = write(request)
            files.append(OfferedFile(name, file.text, file.plans[0]))
            if file.plans[0] == plans[0]:
                break
    return min(files, key=lambda file: plans.index(file.rents), default=None)
