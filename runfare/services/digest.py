"""Writing the digest's folder, with a launch file for each workload's pick."""

from pathlib import Path

from runfare.config.settings import Settings
from runfare.report import site
from runfare.report.result import Results
from runfare.storage.database import Database


def write_site(site_dir: Path, settings: Settings, results: Results, db: Database | None) -> Path:
    return site.write_site(site_dir, settings, results, db)
