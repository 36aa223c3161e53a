"""Builds each turn's prompt where the environment gives a whole conversation, in the model's own chat template."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ratchet.common.errors import RatchetError
from ratchet.envs.base import Advice, Environment, Observation
from ratchet.envs.messages import Chat, Message, Said
from ratchet.prompts.codec import Codec, Tokens
from ratchet.prompts.conversation import Conversation, Prompt, skill_lines, token_limits
from ratchet.prompts.settings import PromptSettings
from ratchet.prompts.shortening import ever_shorter


def open_conversation(
    codec: Codec, settings: PromptSettings, env: Environment, goal: str, skills: Sequence[str] = ()
) -> "Conversation | ChatConversation":
    return (ChatConversation if env.is_chat else Conversation)(codec, settings, env, goal, skills)


def with_skills(chat: Chat, skills: Sequence[str]) -> Chat:
    """Skills join the first message, since a new system message would take the place of the template's own."""
    if not (advice := "\n".join(skill_lines(skills))):
        return chat
    first, *rest = chat.messages
    parts = [first["content"], advice] if first["role"] == "system" else [advice, first["content"]]
    return replace(chat, messages=(first | {"content": "\n\n".join(parts)}, *rest))


@dataclass(frozen=True, slots=True)
class _Exchange:
    chat: Chat
    said: Said
    tokens: Tokens
    """The prompt and the reply, as they were sampled."""

    def leads_to(self, chat: Chat) -> bool:
        """Whether `chat` has these messages and this reply, perhaps without its reasoning, and then more."""
        count, ours = len(self.chat.messages), self.chat
        if len(chat.messages) <= count + 1 or chat.messages[count]["role"] != "assistant":
            return False
        if (chat.messages[:count], chat.tools, chat.template_options) != (
            ours.messages,
            ours.tools,
            ours.template_options,
        ):
            return False
        if self.said.problem:
            return bool(chat.messages[count]["content"] == self.said.content)
        echoed = Said.of_message(chat.messages[count])
        return (echoed.content, echoed.tool_calls) == (self.said.content, self.said.tool_calls)


class ChatConversation:
    """Has the methods of `Conversation`. A chat that goes on from an earlier reply keeps that reply's own tokens."""

    imitates_action_only = False

    def __init__(
        self, codec: Codec, settings: PromptSettings, env: Environment, goal: str, skills: Sequence[str] = ()
    ) -> None:
        self._codec, self._goal, self._skills = codec, goal, skills
        self.limit, self._reply_room = token_limits(codec, settings, env)
        self._exchanges: list[_Exchange] = []
        self._opening: tuple[Message, ...] = ()
        self.for_environment: str | None = None
        """What the environment is given for the last reply, even if that was out of format."""

    @property
    def room(self) -> int:
        advice = "\n".join(skill_lines(self._skills))
        return self.limit - len(self._codec.encode(self._goal)) - len(self._codec.encode(advice))

    def prompt(self, observation: Observation) -> Prompt:
        chat = self._chat = with_skills(observation.view, self._skills)
        self._opening = self._opening or chat.messages
        self._prompt = self._continued(chat) or self._codec.chat.prompt(chat)
        if is_too_long := len(self._prompt) > self.limit:
            self._prompt = self._fitted(chat)
        room = min(self._reply_room, chat.max_tokens or self._reply_room)
        return Prompt(self._prompt, None, room, is_too_long, chat.stop_texts)

    def _continued(self, chat: Chat) -> Tokens | None:
        earlier = next((one for one in reversed(self._exchanges) if one.leads_to(chat)), None)
        if not (earlier and (rest := self._codec.chat.after_reply(chat, len(earlier.chat.messages)))):
            return None
        # The rest begins with the token that ends a turn, which only a reply that was cut lacks.
        return earlier.tokens + rest[earlier.tokens[-1] in self._codec.stops :]

    def _fitted(self, chat: Chat) -> Tokens:
        for messages in ever_shorter(chat.messages, self._opening):
            if len(tokens := self._codec.chat.prompt(replace(chat, messages=messages))) <= self.limit:
                return tokens
        raise RatchetError(
            f"With its tools, even a shortened prompt has over {self.limit:,} tokens. Raise prompt.max_prompt_tokens, "
            "offer fewer tools, or use a model with a longer context."
        )

    def hear(self, reply: Tokens) -> str | None:
        said = self._codec.chat.read(reply, self._prompt, self._chat)
        # A stop text is no part of the message, so the tokens that hold it must be no part of a later prompt.
        if not any(text in self._codec.decode(reply) for text in self._chat.stop_texts):
            self._exchanges.append(_Exchange(self._chat, said, self._prompt + reply))
        counts = {"prompt_tokens": len(self._prompt), "reply_tokens": len(reply)}
        self.for_environment = said.model_copy(update=counts).whole
        return None if said.problem else said.action

    def demonstrate(self, advice: Advice) -> Tokens | None:
        if reply := self.reply_for(advice):
            self._exchanges.append(_Exchange(self._chat, Said.of_action(advice.action), self._prompt + reply))
        return reply

    def reply_for(self, advice: Advice) -> Tokens | None:
        """The action holds any reasoning itself, so the advice's reason is not used."""
        reply = self._codec.chat.reply(Said.of_action(advice.action), self._chat)
        return reply if reply and len(self._prompt) + len(reply) <= self._codec.context_length else None

    def context_tokens(self, reply: Tokens) -> int:
        return 0
