"""Values that are accepted with a warning, and errors that must not repeat a value."""

import pytest

import runfare
from runfare.app import load_settings
from runfare.util.errors import InputError

JOB = '[workloads.tune]\nmodel = "Llama-3.1-8B"\nmethod = "lora"\ntokens = "1B"\n'
HOOK = "https://hooks.example.com/services/T0/B0/s3cretpart"


def test_a_word_for_stock_as_a_switch_warns_and_names_the_key_in_configs_and_flags(cli):
    cli.configure(JOB + 'fp8 = "medium"')
    assert cli("recommend").stderr.count("workloads.tune.fp8: 'medium' is taken as true") == 1
    cli.configure(JOB + 'fp8 = "yes"')
    assert "is taken as" not in cli("recommend").stderr


def test_a_word_for_stock_as_a_switch_warns_in_python():
    with pytest.warns(UserWarning) as caught:
        runfare.recommend(model="Llama-3.1-8B", tokens="1B", fp8="medium")
    assert any("fp8: 'medium' is taken as true" in str(each.message) for each in caught)


@pytest.mark.parametrize(
    "config",
    [
        *(f'{JOB}{key} = "{HOOK}"' for key in ("notify", "providers", "gpus", "deadline", "fp8", "tiers")),
        *(f'{key} = "{HOOK}"' for key in ("notify", "collect", "listen", "webhook")),
        f'{JOB}"{HOOK}" = 1',
        f'[workloads.tune]\ntokens = "1B"\nmodel = "{HOOK}"',
        f'[notify.chat]\nkind = "{HOOK}"',
        f'[notify.mail]\nkind = "email"\nhost = "localhost"\nfrom = "a@example.com"\nto = "{HOOK}"',
        f'[digest]\ntimezone = "{HOOK}"',
        f'{JOB}notify = "discord://1234/s3cretpart"',
    ],
)
def test_an_address_under_the_wrong_key_is_not_repeated(tmp_path, config):
    (path := tmp_path / "runfare.toml").write_text(config)
    with pytest.raises(InputError) as refused:
        load_settings(path)
    assert "s3cretpart" not in str(refused.value).lower()
