"""The text that a trainer makes of one row, in each of the usual layouts."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

TOKENS_AROUND_A_MESSAGE = 4  # a chat template's role and delimiters

_MESSAGES = ("messages", "conversations", "conversation", "dialog", "dialogue", "chat")
_MESSAGE_PARTS = ("content", "value", "text", "reasoning_content", "thinking", "human", "assistant", "user")
_ANSWERING_ROLES = ("assistant", "gpt", "model", "bot")
_TEXT = ("text", "content", "document")
_SYSTEM = ("system", "system_prompt", "tools")
_PROMPT = ("instruction", "prompt", "question", "query", "problem")
_CONTEXT = ("input", "inputs", "context", "history")
_ANSWER = ("output", "completion", "response", "solution", "answer", "target", "targets")
_PAIRS = (("chosen", "rejected"), ("chosen_response", "rejected_response"), ("response_j", "response_k"))


class Part(NamedTuple):
    text: str = ""
    extra_tokens: int = 0  # those that are not in the text


class Example(NamedTuple):
    layout: str
    prompt: Part
    answers: tuple[Part, ...]  # two for a preference pair, each of which follows the prompt


def example_of(written: Mapping[str, Any]) -> Example | None:
    """None for a row with no text."""
    row = {str(key).strip().casefold(): value for key, value in written.items() if value not in (None, "", [])}
    if isinstance(ids := row.get("input_ids"), list):
        return Example("tokenized", Part(), (Part("", len(ids)),))
    turns = _first(row, _MESSAGES)
    system = [row[key] for key in _SYSTEM if key in row]
    asked = [each for each in (_first(row, _PROMPT), *(row.get(key) for key in _CONTEXT)) if each is not None]
    for chosen, rejected in _PAIRS:
        if chosen in row and rejected in row:
            return _preference(system, turns, asked, (row[chosen], row[rejected]))
    if turns is not None:
        before, answer = _split(turns)
        if "rejected_response" in row:
            return Example("preference", _chat(*system, before), (_chat(answer), _chat(row["rejected_response"])))
        return Example("chat", _chat(*system, before), (_chat(answer),))
    text, answer = _first(row, _TEXT), _first(row, _ANSWER)
    # Beside an instruction, `text` is usually the same row already formatted.
    if isinstance(text, str) and (answer is None or _text(answer).strip()[:40] in text):
        return Example("text", Part(), (Part(text),))
    if asked or answer is not None:
        layout = "alpaca" if "instruction" in row else "prompt and answer"
        given = [*asked, *([] if text is None else [text])]
        return Example(layout, _prompt(system, given), (_chat(answer),))
    columns = [value for value in row.values() if isinstance(value, str | list | dict)]
    text = "\n".join(filter(None, map(_text, columns)))
    return Example("unknown", Part(), (Part(text),)) if text else None


def _preference(system: list[Any], turns: Any, asked: list[Any], answers: tuple[Any, Any]) -> Example:
    """The answers often repeat the prompt, which must not be counted twice."""
    (before, _), first = _split(answers[0]), answers[0]
    if isinstance(first, list) and before:
        return Example("preference", _chat(*system, before), tuple(_chat(_split(each)[1]) for each in answers))
    prompt = _chat(*system, turns) if turns is not None else _prompt(system, asked)
    if isinstance(first, str) and prompt.text and first.startswith(prompt.text):
        answers = (first.removeprefix(prompt.text), _text(answers[1]).removeprefix(prompt.text))
    return Example("preference", prompt, tuple(map(_chat, answers)))


def _prompt(system: list[Any], asked: list[Any]) -> Part:
    """An instruction and its input make one message."""
    plain = "\n".join(each for each in asked if isinstance(each, str))
    return _chat(*system, plain or None, *(each for each in asked if not isinstance(each, str)))


def _split(turns: Any) -> tuple[list[Any], list[Any]]:
    """Before the last answer, and from it on."""
    if not isinstance(turns, list):
        return [], [turns]
    roles = [str(turn.get("role", turn.get("from"))).casefold() if isinstance(turn, dict) else "" for turn in turns]
    last = max((index for index, role in enumerate(roles) if role in _ANSWERING_ROLES), default=len(turns))
    return turns[:last], turns[last:]


def _chat(*parts: Any) -> Part:
    messages = [each for part in parts if part is not None for each in (part if isinstance(part, list) else [part])]
    return Part("\n".join(map(_text, messages)), TOKENS_AROUND_A_MESSAGE * len(messages))


def _text(value: Any) -> str:
    if isinstance(value, list):
        return "\n".join(filter(None, map(_text, value)))
    if not isinstance(value, dict):
        return "" if value is None or isinstance(value, bytes) else str(value)
    if str(value.get("type")).startswith(("image", "audio", "video", "input_audio")):
        return ""
    calls = value.get("tool_calls") or value.get("function_call")
    parts = [_text(value[key]) for key in _MESSAGE_PARTS if key in value]
    parts += [json.dumps(calls, default=str, ensure_ascii=False)] if calls else []
    return "\n".join(filter(None, parts)) if parts else json.dumps(value, default=str, ensure_ascii=False)


def _first(row: Mapping[str, Any], keys: tuple[str, ...]) -> Any:
    return next((row[key] for key in keys if key in row), None)
