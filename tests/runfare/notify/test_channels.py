import subprocess
import sys

from runfare.notify.channels.base import config_hash
from runfare.notify.channels.http import HookSettings


def test_loading_channels_imports_no_heavy_library(tmp_path):
    (tmp_path / "runfare.toml").write_text("""
        notify.slack.url = "http://127.0.0.1/a"
        notify.webhook.url = "http://127.0.0.1/b"
        notify.email = { host = "127.0.0.1", from = "a@example.com", to = "b@example.com" }
    """)
    script = """
import pathlib, sys
from runfare.app import load_settings
print(len(load_settings(pathlib.Path("runfare.toml")).channels))
print(sorted({"httpx", "jinja2", "aiosmtplib", "duckdb"} & set(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["3", "[]"]


def test_a_setting_of_a_new_kind_counts_in_the_hash_and_stays_out_of_the_repr():
    class PagerSettings(HookSettings, frozen=True, kw_only=True):
        token: str

    one, other = (PagerSettings(name="p", kind="pager", token=token) for token in ("first", "second"))
    assert config_hash(one) != config_hash(other)
    assert "first" not in repr(one)
