import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support.cli import Cli
from tests.support.loopback import Loopback

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolated_environment(monkeypatch, tmp_path):
    """No test reaches a real host, or sees the developer's keys, config or data."""
    for name in list(os.environ):
        if (
            name.upper().endswith(("_API_KEY", "_PROXY"))
            or name.startswith("HF_")
            or name in ("RUNFARE_CONFIG", "COLUMNS")
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("RUNFARE_OFFLINE", "1")
    monkeypatch.setenv("RUNFARE_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.setenv("HF_HOME", str(tmp_path / "huggingface"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "user-config"))


@pytest.fixture
def cli(tmp_path):
    return Cli(tmp_path)


@pytest.fixture
def serve():
    """Starts loopback servers, and stops them after the test."""
    servers = []

    def start(routes=None):
        servers.append(Loopback(routes))
        return servers[-1]

    yield start
    for server in servers:
        server.close()
