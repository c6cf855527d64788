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


@pytest.mark.parametrize("text", ["colect = 3", None, "", "\ufeff\n  \r\n", "# Generated. Do not edit.\n"])
def test_an_invalid_deleted_or_emptied_config_leaves_the_old_one_and_is_reported_once(watched, text):
    path, app, watch = watched
    path.unlink() if text is None else path.write_text(text, encoding="utf-8")
    assert [watch.is_edited(), watch.is_edited()] == [False, True]
    assert not watch.reload() and list(app.settings.sources) == ["runpod"]
    assert watch.problem and not watch.is_edited()
