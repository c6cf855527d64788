import pytest

from tests.release.example import unpack


@pytest.fixture
def hooks(tmp_path, monkeypatch, serve):
    """The released store in the current folder. Returns the server that both of its channels now reach."""
    server = serve({"*": "ok"})
    monkeypatch.setenv("HOOKS", server.url)
    monkeypatch.chdir(tmp_path)
    unpack(tmp_path)
    return server
