"""The page's templates, its style and its script, ready to fill in."""

import re
from base64 import b64encode
from contextlib import suppress
from functools import cache
from hashlib import sha256
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, FileSystemBytecodeCache, PackageLoader, StrictUndefined, Template, bccache, compiler
from markupsafe import Markup

from runfare.catalog import figures
from runfare.catalog.links import web_url
from runfare.catalog.text import printable
from runfare.report import alert_wording, wording
from runfare.report.page import market, section

_LONGEST_TEXT = 600


class Asset(NamedTuple):
    text: Markup
    digest: str  # by which the content security policy allows it, and nothing else


class _Loader(PackageLoader):
    def get_source(self, environment: Environment, template: str) -> tuple[str, str, None]:
        source, path, _ = super().get_source(environment, template)
        return _unindented(source), path, None


class _CompiledTemplates(FileSystemBytecodeCache):
    """Compiling takes a tenth of a second. Jinja keeps the result in a temporary folder private to this user."""

    def get_source_checksum(self, source: str) -> str:
        """Compiled code also depends on the options in this file and on Jinja's release."""
        built = [Path(file).stat().st_mtime_ns for file in (__file__, compiler.__file__)]
        return super().get_source_checksum(f"{built}{source}")

    def load_bytecode(self, bucket: bccache.Bucket) -> None:
        with suppress(Exception):  # whatever a damaged file raises, the template can be compiled again
            super().load_bytecode(bucket)

    def dump_bytecode(self, bucket: bccache.Bucket) -> None:
        with suppress(OSError):
            super().dump_bytecode(bucket)


@cache
def page_template() -> Template:
    environment = Environment(
        loader=_Loader("runfare.templates", "digest"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        finalize=_shown,
    )
    environment.globals.update(
        usd=figures.usd,
        duration=figures.duration,
        count=figures.count,
        percent=figures.percent,
        stock=figures.stock,
        web_url=web_url,
        wording=wording,
        alert_wording=alert_wording,
        range_width=section.RANGE_WIDTH,
        spark_size=(market.SPARK_WIDTH, market.SPARK_HEIGHT),
    )
    with suppress(OSError, RuntimeError):  # there may be no such folder to be had
        environment.bytecode_cache = _CompiledTemplates(pattern="runfare-%s.cache")
    return environment.get_template("page.html")


def _shown(value: object) -> object:
    """Every piece of outside text passes through here, so none can be endless or hold control characters."""
    if type(value) is not str:
        return value
    return printable(value if len(value) <= _LONGEST_TEXT else value[:_LONGEST_TEXT] + "…")


@cache
def asset(name: str) -> Asset:
    text = _unindented((files("runfare.templates") / "digest" / name).read_text(encoding="utf-8"))
    return Asset(Markup(text), "sha256-" + b64encode(sha256(text.encode()).digest()).decode())


def _unindented(source: str) -> str:
    return re.sub(r"\n\s+", "\n", source)
