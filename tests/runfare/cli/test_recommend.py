import os
import subprocess

import pytest

from runfare.cli import options
from runfare.cli.recommend import command
from runfare.config.workloads import KEYS
from tests.support.cli import COMMAND

JOB = ("--model", "llama-3.1-8b", "--method", "lora", "--tokens", "500M")
PLAN_FIELDS = [
    "source",
    "provider",
    "sku",
    "gpu",
    "gpu_count",
    "nodes",
    "tier",
    "region",
    "available",
    "precision",
    "usd_per_gpu_hour",
    "tokens_per_s",
    "memory_gb",
    "basis",
    "train_hours",
    "hours",
    "compute_usd",
    "invoice_usd",
    "wait_usd",
    "total_usd",
    "total_low_usd",
    "total_high_usd",
]


def test_a_first_time_user_gets_the_answer_first_and_within_80_columns(cli):
    lines = cli("recommend", *JOB, "--deadline", "2d", "--wait-usd-per-day", "900", "--fp8").stdout.splitlines()
    assert lines[0].startswith("Rent ") and "done in" in lines[0]
    assert max(map(len, lines)) <= 80
    assert "bundled" in " ".join(lines)
    assert not cli.data_dir.exists()


def test_fault_1_prices_per_gpu_and_per_instance_compare_rightly(cli):
    cli.write(
        "p.csv",
        "provider,gpu,gpu_count,usd_per_gpu_hour,usd_per_hour\na,H100 SXM,8,2.50,\nb,H100 SXM,8,,18\nc,L4,1,0,\n",
    )
    flags = ("--measured", "gpu=h100 sxm,gpu_count=8,hours=10", "--measured-only", "--startup", "0s")
    result = cli.json("recommend", "--prices", "p.csv", *flags)
    plans = result["workloads"][0]["plans"]
    assert (result["prices"], [(plan["provider"], plan["invoice_usd"]) for plan in plans]) == (
        "file",
        [("b", 180), ("a", 200)],
    )
    assert set(PLAN_FIELDS) <= set(plans[0])


def test_text_from_a_file_cannot_drive_the_terminal(cli):
    cli.write("p.csv", 'provider,gpu,usd_per_gpu_hour,region\n"[red]a\x1b]0;x\x07",H100 SXM,2,"\x9b2J"\n')
    printed = cli("recommend", "--prices", "p.csv", *JOB).stdout
    assert "[red]a" in printed and printed.replace("\n", "").isprintable()


def test_the_past_is_ranked_from_an_imported_history(cli):
    cli.write(
        "old.csv", "observed_at,provider,gpu,usd_per_gpu_hour\n2026-03-01,a,H100 SXM,2\n2026-03-05,a,H100 SXM,3\n"
    )
    cli("import", "old.csv")
    (ranked,) = cli.json("recommend", *JOB, "--at", "2026-03-05T06:00Z")["workloads"]
    assert ranked["plans"][0]["usd_per_gpu_hour"] == 3
    assert (ranked["standing"]["days"], ranked["standing"]["cheaper_days"]) == (4, 4)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("--model", "8B", "--tokens", "0"), "tokens: must be above zero"),
        (("--model", "8B", "--tokens", "NaN"), "tokens: 'NaN' is not a count"),
        (("--model", "lama-3.1-8b", "--tokens", "1B"), "Llama-3.1-8B"),
        (("llama-8b",), "did you mean 'llama-8b-lora'"),
        (("--prices", "missing.csv"), "missing.csv"),
        (("--config", "missing.toml"), "missing.toml"),
        (("--data-dir", __file__), "is a file"),
        (("--gpu", "h100", "--provider", "a", "--region", "us", "--tier", "sopt"), "did you mean 'spot'"),
        (("--at", "2020-01-01"), "no prices are stored"),
    ],
)
def test_nonsense_exits_2_with_the_cause(cli, arguments, cause):
    done = cli("recommend", *arguments, code=2)
    assert (done.stdout, cause in done.stderr) == ("", True)


def test_every_workload_key_that_bears_on_a_ranking_is_a_flag():
    assert set(KEYS) - {option.name for option in command.params} == {"notify"}
    assert options.workload_keys({"gpus": ("a,b", "c"), "fp8": False, "model": None}) == {
        "gpus": "a,b,c",
        "fp8": False,
    }


def test_a_closed_pipe_is_no_error_message(cli):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [*COMMAND, "recommend", *JOB], cwd=cli.folder, stdout=writer, stderr=subprocess.PIPE, text=True
    )
    os.close(writer)
    assert done.stderr == ""


def test_init_never_overwrites(cli):
    cli("init")
    cli.configure("# mine")
    assert "already exists" in cli("init", code=2).stderr
    assert (cli.folder / "runfare.toml").read_text() == "# mine"


@pytest.mark.parametrize(("third_gpu", "names"), [("GH200", "Every workload"), ("H100 SXM", "a, b")])
def test_a_warning_that_workloads_share_is_printed_once(cli, third_gpu, names):
    cli.write("p.csv", "provider,gpu,usd_per_gpu_hour\nx,GH200,2\nx,H100 SXM,3\n")
    job = 'model = "llama-3.1-8b"\nmethod = "lora"\ntokens = "500M"'
    gpus = {"a": "GH200", "b": "GH200", "c": third_gpu}
    cli.configure("".join(f'[workloads.{name}]\n{job}\ngpus = ["{gpu}"]\n' for name, gpu in gpus.items()))
    warnings = " ".join(cli("recommend", "--prices", "p.csv").stderr.split())
    assert warnings.count("Arm host") == 1
    assert f"warning: {names}: GH200 comes with an Arm host" in warnings
