"""A trainer's YAML or JSON file, loaded safely and read by dotted keys."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from runfare.trainers.files import read_text
from runfare.util.errors import InputError

LIMIT_MB = 1
_MOST_VALUES = 200_000  # with every alias written out
_LONGEST_EXPANSION = 10_000
_LARGEST = 1e18
_REFERENCE = re.compile(r"\$\{([\w.]+)\}")
_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


class Document:
    """Each getter takes a key's spellings in order. Null, and the text "None" of a dump, mean absent."""

    def __init__(self, path: Path, values: dict[str, Any]) -> None:
        self.path, self.values = path, values
        self._expanded: dict[str, Any] | None = None

    def expand_references(self) -> None:
        """From here on `${a.b}` stands for another key, as in OmegaConf. Cycles are refused at once."""
        self._expanded = {}
        pending: list[Any] = [self.values]
        while pending:
            value = pending.pop()
            pending += value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
            self._expand(value, ())

    def get(self, *keys: str) -> Any:
        return self._first(keys)[1]

    def has(self, *keys: str) -> bool:
        return self.get(*keys) is not None

    def text(self, *keys: str) -> str | None:
        key, value = self._first(keys)
        if isinstance(value, dict | list):
            raise InputError(f"{key} should be text")
        return None if value is None or value is False else str(value).strip()

    def word(self, *keys: str) -> str:
        return (self.text(*keys) or "").casefold()

    def number(self, *keys: str) -> float | None:
        """None also for 0 and -1, by which trainers mean no limit. YAML 1.1 leaves 1e5 as text."""
        key, value = self._first(keys)
        if value is None or value == "auto":
            return None
        if not isinstance(value, bool):
            with suppress(TypeError, ValueError, OverflowError):
                if -1 <= (amount := float(value)) < _LARGEST:
                    return amount if amount > 0 else None
        raise InputError(f"{key} should be a positive number, not {str(value)[:40]!r}")

    def whole(self, *keys: str) -> int | None:
        amount = self.number(*keys)
        if amount is not None and not amount.is_integer():
            raise InputError(f"{self._first(keys)[0]} should be a whole number, not {amount:g}")
        return None if amount is None else int(amount)

    def flag(self, *keys: str) -> bool | None:
        key, value = self._first(keys)
        if value is None or value == "auto":
            return None
        if (answer := _BOOLEANS.get(str(value).casefold())) is None:
            raise InputError(f"{key} should be true or false, not {str(value)[:40]!r}")
        return answer

    def switch(self, *keys: str) -> bool | None:
        """A flag that may name a mode in place of true, as in `gradient_checkpointing: offload`."""
        value = self.get(*keys)
        return None if value is None else _BOOLEANS.get(str(value).casefold(), bool(value))

    def any_on(self, *keys: str) -> bool:
        return any(self.switch(key) for key in keys)

    def each(self, *keys: str) -> list["Document"]:
        """The entries of a list, or a lone value. An entry that is not a table is under the key `value`."""
        value = self.get(*keys)
        entries = value if isinstance(value, list) else [] if value is None else [value]
        found = [Document(self.path, each if isinstance(each, dict) else {"value": each}) for each in entries]
        for entry in found:
            entry.values = {key: self._expand(each, ()) for key, each in entry.values.items()}
        return found

    def _first(self, keys: tuple[str, ...]) -> tuple[str, Any]:
        for key in keys:
            value = self._expand(self._written(key), (key,))
            if value not in (None, "", "None", "none", "null", [], {}):
                return key, value
        return keys[0], None

    def _written(self, key: str) -> Any:
        value: Any = self.values
        for part in key.split("."):
            value = value.get(part) if isinstance(value, dict) else None
        return value

    def _expand(self, value: Any, trail: tuple[str, ...]) -> Any:
        """A reference to no key, such as one to the environment, stays as written."""
        if (expanded := self._expanded) is None or not isinstance(value, str):
            return value

        def target(match: re.Match[str]) -> Any:
            if (key := match[1]) in trail:
                raise InputError(f"{match[0]} refers to itself")
            if key not in expanded:
                expanded[key] = self._expand(self._written(key), (*trail, key))
            return expanded[key]

        if whole := _REFERENCE.fullmatch(value):
            return target(whole) if self._written(whole[1]) is not None or whole[1] in self.values else value
        parts = {m[0]: str(each) for m in _REFERENCE.finditer(value) if isinstance(each := target(m), str | int)}
        if sum(len(part) * value.count(reference) for reference, part in parts.items()) > _LONGEST_EXPANSION:
            raise InputError(f"its ${{...}} references expand to more than {_LONGEST_EXPANSION:,} characters")
        return _REFERENCE.sub(lambda match: parts.get(match[0], match[0]), value)


def load_document(path: Path) -> Document:
    text = read_text(path, "a trainer's config", LIMIT_MB)
    try:
        values = json.loads(text)  # JSON indented with tabs is not YAML
    except (ValueError, RecursionError):
        values = _load_yaml(text)
    if not isinstance(values, dict):
        raise InputError("it is not a trainer's config, which is a table of keys and values")
    return Document(path, values)


def _load_yaml(text: str) -> object:
    import yaml

    sizes: dict[int, int] = {}

    def size(node: yaml.Node) -> int:
        if id(node) not in sizes:
            sizes[id(node)] = _MOST_VALUES  # what an alias inside its own anchor counts as
            inside = [] if isinstance(node, yaml.ScalarNode) else node.value
            children = [part for pair in inside for part in pair] if isinstance(node, yaml.MappingNode) else inside
            sizes[id(node)] = 1 + sum(map(size, children))
        return sizes[id(node)]

    try:
        loader = yaml.SafeLoader(text)
        root = loader.get_single_node()
        if root is None or size(root) <= _MOST_VALUES:
            return root and loader.construct_document(root)
    except yaml.MarkedYAMLError as error:  # its own message quotes the line, which may hold a token
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"it is not valid YAML{line}: {error.problem}") from None
    except RecursionError:
        raise InputError("it is nested too deeply") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:  # PyYAML lets a bad scalar's error out
        raise InputError(f"it is not valid YAML: {str(error).splitlines()[0]}") from None
    raise InputError(f"with its aliases written out it holds more than {_MOST_VALUES:,} values")
