"""`use: conversations`: recorded conversations with no environment, to imitate and to measure a held-out loss on."""

from typing import Any

from pydantic import PositiveInt

from ratchet.envs.base import Advice, Expert, History, Observation, Session, Task
from ratchet.envs.chat.base import ChatEnvironment, RowSettings, asking, ended
from ratchet.envs.chat.published import PublishedConversation
from ratchet.envs.chat.sources import SourceRow
from ratchet.envs.chat.task_table import Columns, Content, Entry, read_entry
from ratchet.envs.messages import Chat, Message, Said


class ConversationSettings(RowSettings):
    max_turns: PositiveInt = 1000


class Conversations(ChatEnvironment):
    Settings = ConversationSettings
    is_measured_by_loss = True

    def _opening_of(self, fields: dict[str, Any]) -> tuple[Message, ...]:
        return _opening_of(fields)

    def _content_of(self, fields: dict[str, Any], opening: tuple[Message, ...]) -> Content:
        return _content_of(fields, opening)

    def _recorded(self, task: Task) -> PublishedConversation:
        return PublishedConversation.of(self.table.rows[task.id].fields)

    def start(self, task: Task) -> Session:
        return _Playback(self._recorded(task), self.goal_of_task(task), self.settings.template_options)

    def expert(self, task: Task) -> Expert:
        return _Recording(self._recorded(task))


def conversation_entry(source: SourceRow) -> Entry:
    """Read a recorded conversation with the usual names of columns, or raise ValueError."""
    return read_entry(source, dict(Columns()), _opening_of, _content_of)


def _opening_of(fields: dict[str, Any]) -> tuple[Message, ...]:
    recorded = PublishedConversation.of(fields)
    if not recorded.taught:
        raise ValueError("it has no reply of the assistant to learn from")
    return recorded.messages[: recorded.taught[0]]


def _content_of(fields: dict[str, Any], opening: tuple[Message, ...]) -> Content:
    """Published conversations often begin alike, with instructions and an acknowledgement."""
    messages = PublishedConversation.of(fields).messages
    replies = [Said.of_message(one).action for one in messages if one["role"] == "assistant"]
    return Content([one["content"] for one in messages if one["role"] != "assistant"], str(replies))


def _action_at(recorded: PublishedConversation, turn: int) -> str:
    return Said.of_message(recorded.messages[recorded.taught[turn]]).action


class _Recording(Expert):
    def __init__(self, recorded: PublishedConversation) -> None:
        self._recorded = recorded

    def advise(self, goal: str, history: History, observation: Observation) -> Advice:
        return Advice(_action_at(self._recorded, len(history)), "")


class _Playback(Session):
    """It goes on for as long as the replies are the recorded ones, and is won if they all are."""

    def __init__(self, recorded: PublishedConversation, goal: str, options: dict[str, Any]) -> None:
        self._recorded, self._options, self._turn = recorded, options, 0
        self.goal, self.observation = goal, asking(self._chat())

    def _chat(self) -> Chat:
        return Chat(self._recorded.messages[: self._recorded.taught[self._turn]], self._recorded.tools, self._options)

    def step(self, action: str) -> Observation:
        is_recorded = Said.of_action(action).action == _action_at(self._recorded, self._turn)
        if not is_recorded or self._turn + 1 == len(self._recorded.taught):
            self.observation = ended(self._chat(), is_recorded, success_score=1)
        else:
            self._turn += 1
            self.observation = asking(self._chat(), known=self._recorded.taught[self._turn - 1] + 1)
        return self.observation
