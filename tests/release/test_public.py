"""Everything in `public.json` was released. Add to that list; never remove from it."""

import json
from importlib import import_module

import pytest

from runfare import InputError
from runfare.app import load_settings
from tests.release import surface
from tests.release.example import HERE

PUBLIC = json.loads((HERE / "public.json").read_text())


def lost(listed, found):
    return [(owner, name) for owner, names in listed.items() for name in names if name not in found[owner]]


@pytest.mark.parametrize("path", PUBLIC["imports"])
def test_imports_keep_their_keywords_and_fields(path):
    module, _, name = path.partition(":")
    value = getattr(import_module(module), name) if name else import_module(module)
    assert set(PUBLIC["imports"][path]) - set(surface.members(value)) == set()


def test_commands_keep_their_flags():
    assert lost(PUBLIC["flags"], surface.flags()) == []


def test_views_keep_their_columns_and_types(hooks):
    found = surface.view_columns()
    for view, columns in PUBLIC["views"].items():
        assert {column: found[view].get(column) for column in columns} == columns


def test_json_output_keeps_its_keys(hooks):
    assert lost(PUBLIC["json"], surface.json_keys()) == []


@pytest.mark.parametrize("table", PUBLIC["config"])
def test_config_keys_are_still_known(table, tmp_path):
    def is_known(key):
        path = tmp_path / "runfare.toml"
        lines = table.splitlines()
        given = any(line.startswith(f"{key} =") for line in lines)
        path.write_text("\n".join(lines if given else [*lines, f"{key} = 1"]))
        try:
            load_settings(path)
        except InputError as error:  # the value may well be wrong; only the key matters here
            return "unknown key" not in str(error)
        return True

    assert not is_known("never_a_key")
    assert [key for key in PUBLIC["config"][table] if not is_known(key)] == []
