"""A chat format for the codecs that have no chat template, since they stand in for a tokenizer."""

import json
from dataclasses import dataclass

from ratchet.envs.messages import Chat, Said
from ratchet.prompts.codec import Codec, Tokens


@dataclass(frozen=True)
class UnrenderedChat:
    """A prompt is the JSON of a request for a chat completion, and a reply is an action."""

    codec: Codec
    opening: Tokens = ()

    def prompt(self, chat: Chat) -> Tokens:
        request = {"messages": chat.messages} | ({"tools": chat.tools} if chat.tools else {})
        return self.opening + self.codec.encode(json.dumps(request, ensure_ascii=False))

    def after_reply(self, chat: Chat, place: int) -> None:
        """Every prompt is written whole."""

    def reply(self, said: Said, chat: Chat) -> Tokens:
        return (*self.codec.encode(said.action), self.codec.end)

    def read(self, reply: Tokens, prompt: Tokens, chat: Chat) -> Said:
        return Said.of_action(self.codec.decode(reply[:-1]))
