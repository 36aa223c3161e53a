"""Reads conversations in the forms in which people publish them: OpenAI's, ShareGPT's, ETO's and AgentGym's."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

from ratchet.envs.messages import Message, read_messages, read_tools

FORMS = (
    '{"id": "7", "messages": [{"role": "user", "content": "…"}, {"role": "assistant", "content": "…"}]} or '
    '{"id": "7", "conversations": [{"from": "human", "value": "…"}, {"from": "gpt", "value": "…"}]}'
)
_COLUMNS = ("messages", "conversations", "conversation")
_SPEAKERS = {"human": "user", "gpt": "assistant", "observation": "tool", "function_response": "tool"}
_CALL_TAG = re.compile(r"<tool_call>(.*?)</tool_call>", re.DOTALL)
_RESULT_TAG = re.compile(r"<tool_response>(.*?)</tool_response>", re.DOTALL)


def is_conversation(row: Mapping[str, Any]) -> bool:
    return any(key.strip().lower() in _COLUMNS for key in row)


@dataclass(frozen=True, slots=True)
class PublishedConversation:
    messages: tuple[Message, ...]
    tools: tuple[dict[str, Any], ...]
    taught: tuple[int, ...]
    """The places of the assistant's messages, less those that the file marks as carrying no loss."""

    @classmethod
    def of(cls, written: Mapping[str, Any]) -> Self:
        """Raise ValueError for a row that is in none of the forms."""
        row = {key.strip().lower(): value for key, value in written.items()}
        turns = next((row[key] for key in _COLUMNS if row.get(key)), None)
        if not isinstance(turns := listed(turns), list):
            raise ValueError(f"a conversation must look like {FORMS}")
        entries = [entry for turn in turns for entry in _in_openai_form(turn)]
        messages = read_messages(entries)
        if row.get("system") and messages[0]["role"] != "system":
            entries.insert(0, {"role": "system", "content": str(row["system"])})
            messages = (entries[0], *messages)
        taught = [
            place
            for place, (entry, message) in enumerate(zip(entries, messages, strict=True))
            if place and message["role"] == "assistant" and 0 not in (entry.get("loss"), entry.get("weight"))
        ]
        return cls(messages, read_tools(row.get("tools")), tuple(taught))


def listed(cell: object) -> object:
    """A table keeps a list of messages as JSON text."""
    if isinstance(cell, str) and re.match(r"""\s*\[\s*\{\s*["'](role|content|from|value)["']""", cell):
        try:
            return json.loads(cell)
        except ValueError as error:
            raise ValueError(f"its list of messages is not valid JSON ({error})") from None
    return cell


def _in_openai_form(turn: Any) -> Iterator[Any]:
    if not (isinstance(turn, dict) and "from" in turn):
        yield turn
        return
    speaker, text = str(turn["from"]).strip().lower(), turn.get("value")
    if not isinstance(text, str):
        raise ValueError(f"a turn from {turn['from']!r} has no text as its `value`")
    marks, role = {"loss": turn.get("loss"), "weight": turn.get("weight")}, _SPEAKERS.get(speaker, speaker)
    if speaker == "function_call":
        calls = _json_call(text)
        yield marks | {"role": "assistant", "tool_calls": calls if isinstance(calls, list) else [calls]}
    elif role == "assistant":
        calls = list(map(_json_call, _CALL_TAG.findall(text)))
        yield marks | {"role": role, "content": _CALL_TAG.sub("", text).strip(), "tool_calls": calls}
    elif role == "tool":
        yield from ({"role": role, "content": result.strip()} for result in _RESULT_TAG.findall(text) or [text])
    else:
        yield {"role": role, "content": text}


def _json_call(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise ValueError(f"a tool call is not valid JSON ({error})") from None
