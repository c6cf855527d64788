"""Models and tokenizers from the Hugging Face Hub. What is found is kept in the data folder, and never asked again."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from runfare.catalog.hf_config import ADAPTER_FILE, CONFIG_FILE, base_model_of, needs_checkpoint_size, parse_config
from runfare.catalog.model import Model
from runfare.catalog.models import ModelUnavailableError, find_model, hub_id, model_from_config
from runfare.util.errors import InputError
from runfare.util.text import redact

_SECONDS = 30
_WEIGHTS_INDEX = "model.safetensors.index.json"
_MOST_ADAPTERS_DEEP = 4

_Read = Callable[[str, str], bytes | None]


class _Checkpoint(Struct):
    """What the Hub said of a repository. Kept as it was said, so that a later release can read more from it."""

    config: dict[str, Any] = {}
    base_model: str | None = None  # of an adapter
    size_gb: float | None = None


class Hub(Struct, frozen=True):
    """Honours HF_ENDPOINT, HF_TOKEN, HF_HUB_OFFLINE and the user's own cache. Replies have the collectors' limits."""

    data_dir: Path | None = None  # with None, nothing is kept
    offline: bool = True

    def model(self, repository: str, depth: int = 0) -> Model:
        """Raises ModelUnavailableError, with what to do, for a gated, missing or unreachable one."""
        checkpoint = self._checkpoint(repository)
        if checkpoint.base_model is None:
            name = repository.rpartition("/")[2]
            return replace(model_from_config(checkpoint.config, name, repository, checkpoint.size_gb), hf_id=repository)
        if depth == _MOST_ADAPTERS_DEEP:
            raise InputError(f"{repository} is an adapter whose base models never end in a whole model")
        try:
            base = hub_id(checkpoint.base_model) or checkpoint.base_model.rstrip("/").rpartition("/")[2]
            return find_model(base, None, lambda each: self.model(each, depth + 1))
        except InputError as error:
            raise InputError(f"{repository} is an adapter, and its base cannot be read: {error}") from None

    def file(self, repository: str, name: str) -> Path | None:
        """A file such as tokenizer.json, or None if it cannot be had."""
        if hub_id(repository) != repository:
            return None
        kept = self._kept(repository, name)
        if kept and kept.is_file():
            return kept
        with suppress(InputError):
            if (content := _cached(repository, name) or self._download(repository, name)) and _keep(kept, content):
                return kept
        return _cached_path(repository, name)

    def _checkpoint(self, repository: str) -> _Checkpoint:
        kept = self._kept(repository, "checkpoint.json")
        with suppress(OSError, msgspec.MsgspecError):
            if kept:
                return msgspec.json.decode(kept.read_bytes(), type=_Checkpoint)
        found = _read_checkpoint(repository, _cached) or _read_checkpoint(repository, self._download)
        if found is None:
            raise ModelUnavailableError(f"the Hub has no such model, or it has no {CONFIG_FILE}; check the id")
        _keep(kept, msgspec.json.encode(found))
        return found

    def _kept(self, repository: str, name: str) -> Path | None:
        return self.data_dir and self.data_dir / "models" / repository.replace("/", "--") / name

    def _download(self, repository: str, name: str) -> bytes | None:
        """None where the Hub has no such file."""
        from concurrent.futures import ThreadPoolExecutor

        from huggingface_hub import get_token

        from runfare import net
        from runfare.collector.source import HttpError, OfflineError, SourceError

        endpoint, token = os.environ.get("HF_ENDPOINT", "").strip() or "https://huggingface.co", get_token()
        offline = self.offline or os.environ.get("HF_HUB_OFFLINE", "").casefold() in ("1", "true", "yes", "on")
        url = f"{endpoint.rstrip('/')}/{repository}/resolve/main/{name}"
        try:
            with ThreadPoolExecutor(1) as thread:  # a notebook's own thread already runs an event loop
                return thread.submit(lambda: net.run(_get(url, token, offline=offline))).result()
        except OfflineError:
            cause = "it is not in the Hugging Face cache, and offline mode keeps runfare from asking the Hub"
        except TimeoutError:
            cause = f"the Hub did not answer in {_SECONDS} s; try again later"
        except SourceError as error:
            status = error.status if isinstance(error, HttpError) else None
            if status == 404:
                return None
            cause = f"the Hub could not be read ({redact(str(error), [token] if token else [])}); try again later"
            if status in (401, 403):
                remedy = "check that HF_TOKEN's account has been given access" if token else "set HF_TOKEN"
                cause = f"it is gated or private, or does not exist; accept its terms on the Hub, and {remedy}"
        raise ModelUnavailableError(cause)


async def _get(url: str, token: str | None, *, offline: bool) -> bytes:
    import asyncio
    from tempfile import TemporaryDirectory

    from runfare.collector.cache import ReplyCache
    from runfare.collector.fetch import HttpFetcher, Network
    from runfare.collector.source import SourceSettings

    network, settings = Network(offline=offline, timeout_s=_SECONDS), SourceSettings(name="", kind="", api_key=token)
    try:
        with TemporaryDirectory() as unused:
            fetcher = HttpFetcher(network, settings, ReplyCache(Path(unused)), time.monotonic() + _SECONDS)
            async with asyncio.timeout(_SECONDS):
                return await fetcher.get(url, headers={"Authorization": f"Bearer {token}"} if token else None)
    finally:
        await network.close()


def _read_checkpoint(repository: str, read: _Read) -> _Checkpoint | None:
    if content := read(repository, CONFIG_FILE):
        config = parse_config(content, repository)
        size_gb = _size_gb(repository, read) if needs_checkpoint_size(config) else None
        model_from_config(config, "", repository, size_gb)  # so that only a usable config is kept
        return _Checkpoint(config=config, size_gb=size_gb)
    if content := read(repository, ADAPTER_FILE):
        return _Checkpoint(base_model=base_model_of(parse_config(content, repository), repository))
    return None


def _size_gb(repository: str, read: _Read) -> float | None:
    """Only a checkpoint in several files has an index that gives its size."""

    class Metadata(Struct):
        total_size: float

    class Index(Struct):
        metadata: Metadata

    with suppress(InputError, msgspec.MsgspecError):
        size = msgspec.json.decode(read(repository, _WEIGHTS_INDEX) or b"", type=Index).metadata.total_size
        return size / 1e9 if 1e6 <= size <= 1e15 else None
    return None


def _cached_path(repository: str, name: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    found = try_to_load_from_cache(repository, name)
    return Path(found) if isinstance(found, str) else None


def _cached(repository: str, name: str) -> bytes | None:
    from runfare.collector.documents import MAX_DATA_BYTES

    path = _cached_path(repository, name)
    return path.read_bytes() if path and path.stat().st_size <= MAX_DATA_BYTES else None


def _keep(path: Path | None, content: bytes) -> bool:
    from runfare.collector.cache import try_writing

    return path is not None and try_writing(path, content)
