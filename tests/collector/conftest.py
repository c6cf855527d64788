import socket
from contextlib import ExitStack

import pytest

from runfare.catalog.collection import Listing
from runfare.collector import fetch
from runfare.collector.registry import BUILT_IN
from runfare.collector.source import Route, Source, SourceSettings
from runfare.storage.store import open_empty
from tests.support.collecting import Collector


class MadeUp:
    """A registry entry for a source whose one route is a test's function."""

    def __init__(self, fetch):
        self.load = lambda: Source(routes=(Route("api", fetch),), parse=lambda body, gpus: Listing())


@pytest.fixture
def made_up(monkeypatch):
    def register(name, fetch, **settings):
        monkeypatch.setitem(BUILT_IN, name, MadeUp(fetch))
        return SourceSettings(name=name, kind=name, **{"base_url": "http://127.0.0.1"} | settings)

    return register


@pytest.fixture
def looked_up(monkeypatch):
    """Names that were looked up. None is found, so that a test with offline mode off still reaches no host."""
    names = []

    def not_found(host, *arguments, **options):
        names.append(host)
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", not_found)
    return names


@pytest.fixture
def no_backoff(monkeypatch):
    monkeypatch.setattr(fetch, "BACKOFF_SECONDS", 0)


@pytest.fixture
def collector(tmp_path, no_backoff):
    with ExitStack() as stack:
        yield lambda name, **settings: Collector(stack.enter_context(open_empty()), tmp_path, name, **settings)
