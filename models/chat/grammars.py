"""The ways in which model families write tool calls, as response templates for transformers' parser."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from transformers.utils.chat_parsing import parse_response

_NAMED_BEFORE = {"name": "{name}", "arguments": "{content}"}


@dataclass(frozen=True)
class Grammar:
    mark: str
    """A pattern that shows that a call was begun. If it is left in a reply's text, that call is malformed."""
    call: Mapping[str, Any]
    others: Mapping[str, Any] = field(default_factory=lambda: {"content": {}})

    def parse(self, text: str, tools: Sequence[dict[str, Any]]) -> dict[str, Any]:
        """Raise ValueError for a malformed call. Where there are no tools, nothing is taken for one."""
        fields = {**self.others, **({"tool_calls": {**self.call, "repeats": True}} if tools else {})}
        # The anchor is looked for only in the prefix, and there is none.
        message: dict[str, Any] = parse_response(
            text, {"start_anchor": "assistant", "fields": fields}, prefix="", tools=list(tools) or None
        )
        if tools and not message.get("tool_calls") and re.search(self.mark, text):
            raise ValueError("it is not in the right form")
        return message


def _call(opening: str, closing: str | None, content: str = "json", function: object = None, **more: object) -> Any:
    transform = {"type": "function", "function": function or _NAMED_BEFORE}
    closes = {"close_pattern": closing} if closing else {}
    return {"open_pattern": opening, "content": content, "transform": transform} | closes | more


def _tags(pattern: str) -> dict[str, Any]:
    return {"content": "xml-inline", "content_args": {"tag_pattern": pattern, "value_parser": {"name": "text"}}}


GRAMMARS = {
    "JSON in tags, as Qwen2.5 and Qwen3 write": Grammar(
        "</?tool_call>", _call("<tool_call>", "</tool_call>", function="{content}")
    ),
    "parameters in tags, as Qwen3-Coder and Qwen3.5 write": Grammar(
        "<tool_call>|<function=",
        _call(
            r"<tool_call>\s*<function=(?P<name>[\w.-]+)>",
            "</tool_call>",
            **_tags(r"<parameter=(?P<key>[\w.-]+)>(?P<value>.*?)</parameter>"),
        ),
    ),
    "keys and values in tags, as GLM writes": Grammar(
        "<tool_call>",
        _call(
            r"<tool_call>(?P<name>[\w.-]+)",
            "</tool_call>",
            **_tags(r"<arg_key>(?P<key>.+?)</arg_key>\s*<arg_value>(?P<value>.*?)</arg_value>"),
        ),
    ),
    "bare JSON, as Llama 3 writes": Grammar(
        r'<\|python_tag\|>|^\s*\{\s*"name"',
        _call(
            r'(?:<\|python_tag\|>)?\{\s*(?:"type":\s*"function",\s*)?"name":\s*"(?P<name>[\w.-]+)",\s*"parameters":',
            r"\}\s*\Z",
        ),
    ),
    "channels, as gpt-oss writes": Grammar(
        "to=functions",
        # The template names the recipient before the channel, and the model itself names it after.
        _call(r"to=functions\.(?P<name>[\w.-]+).*?<\|message\|>", None),
        {
            "reasoning_content": {"open": "<|channel|>analysis<|message|>", "close": "<|end|>"},
            "content": {"open": "<|channel|>final<|message|>", "close": "<|end|>"},
        },
    ),
    "marked arguments, as Mistral writes": Grammar(
        r"\[TOOL_CALLS\]",
        _call(r"\[TOOL_CALLS\](?P<name>[\w.-]+)(?:\[CALL_ID\]\w+)?\[ARGS\]", r"(?=\[TOOL_CALLS\])"),
    ),
}
PLAIN = Grammar("", {})
