"""The real command line against many sources at once."""

from runfare.collector.registry import BUILT_IN
from tests.support.expected import fixture
from tests.support.recorded_market import RecordedMarket

RESOLD = {"crusoe", "denvr", "excesssupply", "hyperstack", "massedcompute", "paperspace", "scaleway", "vultr"}


def test_one_refresh_of_the_recordings_ranks_the_whole_market(cli, serve):
    market = RecordedMarket(serve)
    cli.configure(
        market.config
        + """
        [workloads.tune]
        model = "Llama-3.1-8B"
        method = "lora"
        tokens = "200M"
        tiers = ["on-demand", "community", "spot", "reserved"]
        """
    )
    answer = cli.json("refresh")
    assert {source["name"]: source["error"] for source in answer["sources"]} == dict.fromkeys(BUILT_IN)
    assert any("$skip" in request.query for request in market.servers["azure"].requests)

    rows = cli.sql("select distinct source, provider, second_hand, suspect from current_prices")
    direct = {(name, name, False, None) for name in BUILT_IN if name != "skypilot"}
    second_hand = {("skypilot", name, True, None) for name in {"verda", *RESOLD}}
    assert {tuple(row.values()) for row in rows} == direct | second_hand
    assert len(rows) == 19

    [workload] = answer["workloads"]
    totals = [plan["total_usd"] for plan in workload["plans"]]
    assert totals == sorted(totals)
    assert {plan["provider"] for plan in workload["plans"]} >= {row["provider"] for row in rows} - {"vultr"}


def test_fault_7_and_a_suspect_price_do_not_decide_the_winner(cli, serve):
    """An A100 costs $2.10 and $0.90 for its host at one cloud, $2.70 all in at another, and $0.09 at a third."""
    google = cli.write("vms.csv", fixture("skypilot", "gcp.csv").decode())
    [apart] = [
        offer
        for offer in cli.json("parse", "skypilot", google)["offers"]
        if (offer["gpu"], offer["tier"]) == ("A100-SXM-40GB", "on-demand")
    ]
    cli.write(
        "quotes.csv", f"provider,gpu,usd_per_hour\ngcp,A100-SXM-40GB,{apart['usd_per_hour']}\nwhole,A100-SXM-40GB,2.70"
    )
    slip = {
        "id": 1,
        "gpu_name": "A100 SXM4",
        "gpu_ram": 40960,
        "num_gpus": 1,
        "dph_base": 0.09,
        "verification": "verified",
    }
    cli.configure(f"""
        collect = ["vast", "quotes"]
        sources.vast = {{ base_url = "{serve({"*": {"offers": [slip]}}).url}", gpus = ["A100 SXM4"] }}
        sources.quotes = {{ kind = "file", path = "quotes.csv" }}
        [workloads.job]
        measured_only = true
        measured = [{{ gpu = "A100-SXM-40GB", hours = 10 }}]
    """)
    [workload] = cli.json("refresh")["workloads"]
    assert [(plan["provider"], plan["compute_usd"]) for plan in workload["plans"]] == [("whole", 27), ("gcp", 30)]
    assert ["far below" in each["reason"] for each in workload["rejected"]] == [True]
