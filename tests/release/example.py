"""The config and invented prices behind `store.duckdb.xz`, and a way to run commands on them."""

import lzma
from pathlib import Path

from click.testing import CliRunner

from runfare.cli.main import cli
from runfare.cli.options import Invocation

HERE = Path(__file__).parent

CONFIG = """
collect = ["quotes", "broker"]
sources.quotes = { kind = "file", path = "quotes.csv", discount = "10%" }
sources.broker = { kind = "file", path = "broker.csv" }
usd_rates = { EUR = 1.25 }
gpus.ACME-X1 = { vram_gb = 48, mem_bw_gbs = 900, bf16_dense_tflops = 150 }
aliases = { "Acme Mark One" = "ACME-X1" }
notify.working = { kind = "webhook", url = "${HOOKS}/working" }
notify.failing = { kind = "webhook", url = "${HOOKS}/failing" }

[workloads.timed]
measured_only = true
measured = [{ gpu = "H100-SXM", gpu_count = 8, hours = 100 }, { gpu = "A100-SXM-80GB", gpu_count = 8, hours = 220 }]
budget_usd = 1000
wait_usd_per_day = 20
deadline = "30d"
"""

# Kept apart because its figures move with the speed model.
MODEL_WORKLOAD = """
[workloads.modelled]
model = "Llama-3.1-8B"
method = "lora"
tokens = "2B"
seq_len = 4096
notify = ["working"]
"""

HEADER = "provider,gpu,gpu_count,usd_per_gpu_hour,region,available\n"


def quotes(nordic=2.0, acme_in_stock="yes"):
    return (
        f"{HEADER}acme,H100-SXM,8,2.4,us-east,{acme_in_stock}\nnordic,H100-SXM,8,{nordic},finland,yes\n"
        "acme,A100-SXM-80GB,8,1.6,us-east,yes\nacme,Mystery 9000,1,0.5,us-east,\n"
    )


def run(*arguments):
    """In this process and the current folder, which saves a start-up for each command."""
    done = CliRunner().invoke(cli, ["--data-dir", "data", *arguments], obj=Invocation(), catch_exceptions=False)
    assert done.exit_code == (1 if arguments[0] == "status" else 0), done.output  # the broker is down
    return done.stdout


def unpack(folder):
    """As the release left it after its last cycle, with the model workload left out of the config."""
    (folder / "data").mkdir()
    (folder / "data" / "store.duckdb").write_bytes(lzma.decompress((HERE / "store.duckdb.xz").read_bytes()))
    (folder / "runfare.toml").write_text(CONFIG)
    (folder / "quotes.csv").write_text(quotes())
