"""Reads a sampled reply as a message: its reasoning, its text and its tool calls."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from ratchet.envs.messages import Chat, Said, ToolCall, split_reasoning
from ratchet.models.chat.grammars import GRAMMARS, PLAIN, Grammar
from ratchet.models.chat.tokens import TokenizerCodec
from ratchet.prompts.codec import Tokens

Reader = Callable[[Tokens, Tokens, Chat], Said]
"""Takes a reply, its prompt and the chat that it answers."""
_TOKENS_OF_A_PREFILL = 8
_LONGEST_CAUSE = 200


def readers(codec: TokenizerCodec) -> Iterator[Reader]:
    """Yield each way of reading that might suit a model. What its own tokenizer says comes first."""
    if getattr(codec.tokenizer, "response_template", None):
        yield partial(_read, codec, None)
    yield from (partial(_read, codec, grammar) for grammar in GRAMMARS.values())


def reader_without_calls(codec: TokenizerCodec) -> Reader:
    return partial(_read, codec, PLAIN)


def _read(codec: TokenizerCodec, grammar: Grammar | None, reply: Tokens, prompt: Tokens, chat: Chat) -> Said:
    has_ended = reply[-1] in codec.stops
    text = whole = codec.decode(reply[:-1] if has_ended else reply)
    if ends := [place for stop in chat.stop_texts if (place := whole.find(stop)) >= 0]:
        text = whole[: min(ends)]
    reasoning, rest = "", text
    # A template may open the think block itself, at the end of the prompt.
    is_opened = codec.decode(prompt[-_TOKENS_OF_A_PREFILL:]).rstrip().endswith("<think>")
    if is_opened or text.lstrip().startswith("<think>"):
        reasoning, rest = split_reasoning(text)
    is_cut = not (has_ended or ends)
    try:
        if grammar:
            message = grammar.parse(rest, chat.tools)
        else:
            written = text if ends else list(reply)
            message = codec.tokenizer.parse_response(written, prefix=list(prompt), tools=list(chat.tools) or None)
        calls = tuple(_tool_call(call) for call in message.get("tool_calls") or ())
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        cause = "the reply reached its limit of tokens" if is_cut else str(error.__cause__ or error)[:_LONGEST_CAUSE]
        problem = f"the tool call could not be read: {cause}."
        return Said(content=rest.strip(), reasoning=reasoning, problem=problem, is_cut=is_cut)
    reasoning = reasoning or message.get("reasoning_content") or message.get("thinking") or ""
    content = str(message.get("content") or "").strip()
    return Said(content=content, reasoning=reasoning.strip(), tool_calls=calls, is_cut=is_cut)


def _tool_call(parsed: Any) -> ToolCall:
    function = parsed["function"]
    if not (isinstance(function, dict) and isinstance(function.get("name"), str)):
        raise ValueError("it must name a tool")
    if not isinstance(arguments := function.get("arguments", function.get("parameters")) or {}, dict):
        raise ValueError("its arguments must be a JSON object")
    return ToolCall(name=function["name"], arguments=arguments)
