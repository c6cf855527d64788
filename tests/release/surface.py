"""Reads the public surface as it is now, in the form that `public.json` lists it."""

import inspect
import json
from pathlib import Path

import click

from runfare import open_snapshot
from runfare.cli.main import cli
from tests.release.example import HEADER, run

# In order: some read what an earlier one wrote.
JSON_COMMANDS = [
    "refresh",
    "recommend",
    "prices",
    "history H100-SXM",
    "status",
    "digest",
    "notify-test",
    "parse file quotes.csv",
    "estimate --model llama-3.1-8b --method lora --gpu H100-SXM --tokens 1B",
    "export exported",
    "replay past.csv",
    "import past.csv",
    "import --remove past",
    "--config starter.toml init",
]


def members(value):
    """A function's parameters; a class's fields and public attributes; a module's public names."""
    if inspect.isfunction(value):
        return list(inspect.signature(value).parameters)
    if inspect.ismodule(value):
        return [name for name, item in vars(value).items() if inspect.isfunction(item) and name[0] != "_"]
    if not inspect.isclass(value) or issubclass(value, BaseException):
        return list(value) if isinstance(value, dict) else []
    names = {*dir(value), *getattr(value, "__annotations__", ())}
    found = sorted(name for name in names if name[0] != "_")
    methods = [name for name in ["__init__", *found] if inspect.isfunction(getattr(value, name, None))]
    return found + [f"{name}({keyword})" for name in methods for keyword in members(getattr(value, name))[1:]]


def flags():
    context = click.Context(cli)
    commands = {"runfare": cli} | {name: cli.get_command(context, name) for name in cli.list_commands(context)}
    return {
        name: [
            flag
            for option in command.params
            if isinstance(option, click.Option)
            for flag in option.opts + option.secondary_opts
        ]
        for name, command in commands.items()
    }


def view_columns():
    with open_snapshot("data") as db:
        views = db.sql("SELECT view_name FROM duckdb_views() WHERE NOT internal AND schema_name = 'main'").fetchall()
        return {view: {row[0]: row[1] for row in db.sql(f"DESCRIBE {view}").fetchall()} for (view,) in sorted(views)}


def view_rows(view, columns):
    listed = ", ".join(f'"{column}"' for column in columns)
    with open_snapshot("data") as db:
        db.execute("SET TimeZone = 'UTC'")
        rows = db.sql(f"SELECT to_json(found) FROM (SELECT {listed} FROM {view} ORDER BY ALL) AS found").fetchall()
    return [json.loads(row) for (row,) in rows]


def json_keys():
    Path("past.csv").write_text(
        f"observed_at,{HEADER}2025-06-01T00:00Z,acme,H100-SXM,8,3,us-east,yes\n"
        "2025-06-02T00:00Z,acme,H100-SXM,8,2,us-east,yes\n"
    )
    return {line: sorted(set(_paths(json.loads(run(*line.split(), "--json"))))) for line in JSON_COMMANDS}


def _paths(value, prefix=""):
    if isinstance(value, list):
        for item in value:
            yield from _paths(item, f"{prefix}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{prefix}.{key}"
            yield from _paths(item, f"{prefix}.{key}")
