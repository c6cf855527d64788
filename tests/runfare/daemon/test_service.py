import pytest

from runfare.app import App
from runfare.daemon.service import ConfigWatch


@pytest.fixture
def watched(cli, monkeypatch):
    monkeypatch.chdir(cli.folder)
    path = cli.configure('collect = ["runpod"]')
    app = App(None, cli.data_dir, offline=True)
    watch = ConfigWatch(app)
    assert list(app.settings.sources) == ["runpod"]
    return path, app, watch


def test_an_edit_counts_once_it_has_settled(watched):
    path, app, watch = watched
    assert not watch.is_edited()
    path.write_text("")
    assert not watch.is_edited()
    path.write_text('collect = ["lambda"]')
    assert [watch.is_edited(), watch.is_edited()] == [False, True]
    assert watch.reload() and list(app.settings.sources) == ["lambda"]
    assert not watch.is_edited()


@pytest.mark.parametrize("spoil", [lambda path: path.write_text("colect = 3"), lambda path: path.unlink()])
def test_an_invalid_or_deleted_config_leaves_the_old_one_and_is_reported_once(watched, spoil):
    path, app, watch = watched
    spoil(path)
    assert [watch.is_edited(), watch.is_edited()] == [False, True]
    assert not watch.reload() and list(app.settings.sources) == ["runpod"]
    assert watch.problem and not watch.is_edited()
