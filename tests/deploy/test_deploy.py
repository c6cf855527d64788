"""The deployment files, run as far as they can be without their platforms."""

import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.support.paths import ROOT

DEPLOY = ROOT / "deploy"
WORKFLOW = DEPLOY / "github/runfare.yml"
RUNFARE = Path(sys.executable).with_name("runfare")
CONFIG = """
collect = ["quotes"]
sources.quotes = { kind = "file", path = "${QUOTES}" }
workloads.small = { model = "1.5B", tokens = "1B" }
"""
# The part of the GitHub CLI that the workflow uses, over a folder.
FAKE_GH = """#!/bin/sh
case $2 in
  list) [ -d "$ASSETS" ] && echo "$RELEASE"; exit 0 ;;
  create) mkdir "$ASSETS" ;;
  edit) echo "$4" > "$ASSETS.state" ;;
  view) ls "$ASSETS" ;;
  download) [ -z "$OUTAGE" ] && cat "$ASSETS/$5" ;;
  upload) cp "$4" "$ASSETS" ;;
  delete-asset) rm "$ASSETS/$5" ;;
esac
"""


def run(*command, code=0, cwd=None, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + done.stderr


def tool(name):
    return shutil.which(name) or pytest.skip(f"needs {name}")


def workflow_step(name):
    step = WORKFLOW.read_text().partition(f"- name: {name}\n")[2]
    return textwrap.dedent(re.search(r"run: \|\n((?: {10}.*\n)+)", step)[1])


@pytest.fixture
def quotes(cli):
    return cli.write("quotes.csv", "provider,gpu,usd_per_gpu_hour\nacme,H100 SXM,2\n")


def test_the_crontab_line_reads_its_secrets_and_is_silent_when_all_is_well(cli, quotes):
    for folder in (".config/runfare", ".local/bin"):
        (cli.folder / folder).mkdir(parents=True)
    (cli.folder / ".local/bin/runfare").symlink_to(RUNFARE)
    cli.write(".config/runfare/runfare.toml", CONFIG)
    cli.write(".config/runfare/secrets.env", f"QUOTES='{quotes}'\n")
    command = (DEPLOY / "crontab").read_text().splitlines()[-1].split(maxsplit=5)[5]
    assert "%" not in command  # cron would end the line there
    assert run("sh", "-c", command, HOME=cli.folder) == ""
    assert (cli.data_dir / "site/index.html").exists()


def test_the_workflow_carries_the_history_to_the_next_run(cli, quotes, monkeypatch):
    def step(name, code=0, **more):
        variables = {"RELEASE": "data", "ASSETS": assets, "RUNNER_TEMP": cli.folder, "DRAFT": "true"} | more
        run(tool("bash"), "-eo", "pipefail", "-c", workflow_step(name), code=code, **variables)

    if sys.platform != "linux":
        pytest.skip("the workflow's scripts need GNU tools")
    assets = cli.folder / "assets"
    cli.write("gh", FAKE_GH).chmod(0o755)
    cli.configure(CONFIG)
    monkeypatch.setenv("PATH", f"{cli.folder}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("QUOTES", str(quotes))

    step("Restore the history")
    assert [alert["kind"] for alert in cli.json("refresh")["alerts"]] == ["first"]
    for day in range(1, 8):
        (assets / f"prices-2020010{day}T000000Z.duckdb.gz").touch()
    step("Keep the history")
    assert len(list(assets.iterdir())) == 5

    shutil.rmtree(cli.data_dir)
    step("Restore the history", code=1, OUTAGE=1)
    step("Restore the history")
    assert (cli.folder / "assets.state").read_text() == "--draft=true\n"
    step("Keep the history", RUNNER_TEMP=cli.folder / "missing")  # no refresh has published, so nothing is written
    quotes.write_text(quotes.read_text().replace(",2\n", ",1\n"))
    assert [alert["kind"] for alert in cli.json("refresh")["alerts"]] == ["cost"]


def test_systemd_accepts_the_units(tmp_path):
    for unit in (DEPLOY / "systemd").iterdir():
        (tmp_path / unit.name).write_text(unit.read_text().replace("/opt/runfare/bin/runfare", str(RUNFARE)))
    assert "runfare" not in run(tool("systemd-analyze"), "verify", *tmp_path.iterdir())


def test_actionlint_accepts_the_workflow():
    assert run(tool("actionlint"), WORKFLOW) == ""


def test_compose_accepts_its_file():
    assert "read_only: true" in run(tool("docker-compose"), "--file", DEPLOY / "docker/compose.yaml", "config")


def test_the_image_is_given_every_folder_of_the_package():
    allowed = {line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")}
    assert {marker.parent.name for marker in ROOT.glob("*/__init__.py")} - {"tests", "benchmarks"} <= allowed
