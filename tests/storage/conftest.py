import pytest

from runfare.storage.store import open_empty
from tests.support.store import undone


@pytest.fixture(scope="session")
def shared_empty_store():
    with open_empty() as db:
        yield db


@pytest.fixture
def db(shared_empty_store):
    """An empty store in memory, inside a transaction that is rolled back after the test."""
    with undone(shared_empty_store):
        yield shared_empty_store
