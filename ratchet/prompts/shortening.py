"""Shortens a conversation that does not fit its prompt, and gives up what matters least first."""

import json
from collections.abc import Iterator

from ratchet.envs.messages import Message, Said, shortened

Messages = tuple[Message, ...]
_SHORTEST_RESULT, _SHORTEST_MESSAGE = 512, 32


def ever_shorter(messages: Messages, opening: Messages) -> Iterator[Messages]:
    """`opening` is what the episode began with. It holds the task, perhaps after examples, and is never dropped."""
    kept = len(opening) if messages[: len(opening)] == opening else 1
    yield (messages := tuple({key: one[key] for key in one if key != "reasoning_content"} for one in messages))
    for length in _halved(messages, _SHORTEST_RESULT):
        if (cut := tuple(_cut(one, length) if one["role"] == "tool" else one for one in messages)) != messages:
            yield (messages := cut)
    while len(replies := [n for n, one in enumerate(messages) if one["role"] == "assistant" and n >= kept]) > 1:
        yield (messages := messages[: replies[0]] + messages[replies[max(len(replies) // 4, 1)] :])
    for left in (messages, messages[: replies[0]]) if replies else (messages,):
        yield left
        yield from (tuple(_cut(one, length) for one in left) for length in _halved(left, _SHORTEST_MESSAGE))


def _halved(messages: Messages, least: int) -> Iterator[int]:
    length = max(len(one["content"]) + len(str(one.get("tool_calls", ""))) for one in messages)
    while (length := length // 2) >= least:
        yield length


def _cut(message: Message, characters: int) -> Message:
    def cut(value: object) -> object:
        text = value if isinstance(value, str) else json.dumps(value)
        return value if len(text) <= characters else shortened(text, characters)

    calls = []
    for written, call in zip(message.get("tool_calls", ()), Said.of_message(message).tool_calls, strict=True):
        arguments = json.dumps({name: cut(value) for name, value in call.arguments.items()})
        calls.append(written | {"function": {"name": call.name, "arguments": arguments}})
    return message | {"content": cut(message["content"])} | ({"tool_calls": calls} if calls else {})
