import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runfare.util.csv import csv_text
from runfare.util.text import did_you_mean, printable, printable_json

CONTROLS = st.text("a\x00\x07\x1b\x7f\x9b\u202eé[")


@pytest.mark.parametrize(
    ("typed", "hint"), [("dedline", "deadline"), ("asw", "aws"), ("examples", None), ("dataset", None), ("gcp", None)]
)
def test_a_hint_is_given_only_when_it_is_close(typed, hint):
    assert did_you_mean(typed, ["deadline", "aws", "gpus"]) == (f"; did you mean {hint!r}?" if hint else "")


@given(CONTROLS)
def test_json_keeps_its_value_without_a_raw_control_character(text):
    written = printable_json(json.dumps(text, ensure_ascii=False))
    assert (json.loads(written), printable(written)) == (text, written)


@given(CONTROLS)
def test_csv_has_no_control_character(text):
    assert all(line == printable(line) for line in csv_text([text], [[text], [[text]]]).split("\n"))


def test_escape_characters_in_a_name_do_not_reach_stdout(cli):
    cli.configure('[workloads."a\\u001b[2J\\u009b31m"]\nmodel = "Llama-3.1-8B"\ntokens = "1B"\n')
    printed = cli("recommend", "--json").stdout + cli("sql", "--format", "csv", "select chr(27) || chr(155)").stdout
    assert not {"\x1b", "\x9b"} & set(printed)
