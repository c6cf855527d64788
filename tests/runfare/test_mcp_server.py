import asyncio
import json
import os

from mcp import Client, StdioServerParameters

from tests.support.cli import COMMAND

CONFIG = """
collect = ["quotes"]
[sources.quotes]
kind = "file"
path = "quotes.csv"
[workloads.tune]
model = "Llama-3.1-8B"
method = "lora"
tokens = "100M"
"""


def test_an_agent_gets_the_commands_answers_and_can_change_nothing(cli):
    cli.write("quotes.csv", "provider,gpu,usd_per_hour\nacme,H100 SXM,2.00\nother,A100 SXM 80GB,1.90\n")
    cli.configure(CONFIG)
    cli("refresh")
    calls = {
        "configured": ("recommend", {}),
        "described": ("recommend", {"model": "7B", "method": "qlora", "tokens": "1B", "keys": {"gpus": ["A100"]}}),
        "estimate": ("estimate", {"model": "Llama-3.1-8B", "gpu": "H100-SXM", "setup": {"method": "lora"}}),
        "prices": ("prices", {"gpus": ["H100"]}),
        "rows": ("sql", {"query": "select provider from current_prices order by 1"}),
        "many": ("sql", {"query": "from range(1000000000000)"}),
        "delete": ("sql", {"query": "delete from internal.listed"}),
        "file": ("sql", {"query": "from read_text('runfare.toml')"}),
        "typo": ("recommend", {"workload": "tun"}),
    }

    async def converse():
        server = StdioServerParameters(command=COMMAND[0], args=[*COMMAND[1:], "mcp"], cwd=cli.folder, env=os.environ)
        async with Client(server) as client:
            tools = (await client.list_tools()).tools
            return tools, {name: await client.call_tool(*call) for name, call in calls.items()}

    tools, results = asyncio.run(converse())
    read_only = {tool.name: tool.annotations.read_only_hint for tool in tools}
    assert read_only == dict.fromkeys(("recommend", "estimate", "prices", "sql"), True)
    errors = {name: result.content[0].text for name, result in results.items() if result.is_error}
    assert errors.keys() == {"delete", "file", "typo"}
    assert "read-only" in errors["delete"] and "no other file" in errors["file"] and "'tune'" in errors["typo"]
    answers = {name: json.loads(result.content[0].text) for name, result in results.items() if name not in errors}
    assert answers["configured"]["workloads"] == cli.json("recommend", "--brief")["workloads"]
    assert [plan["provider"] for plan in answers["described"]["workloads"][0]["plans"]] == ["other"]
    assert answers["estimate"] == cli.json(
        "estimate", "--model", "Llama-3.1-8B", "--gpu", "H100-SXM", "--method", "lora"
    )
    assert [offer["provider"] for offer in answers["prices"]["offers"]] == ["acme"]
    assert answers["rows"]["rows"] == [{"provider": "acme"}, {"provider": "other"}]
    assert (len(answers["many"]["rows"]), answers["many"]["truncated"]) == (1000, True)
