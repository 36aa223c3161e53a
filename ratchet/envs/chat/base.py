"""What the chat environments share: their rows, and how a conversation is an observation."""

import json
from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import Field, JsonValue, PositiveInt, model_validator

from ratchet.common.errors import InvalidOutcomeError, RatchetError
from ratchet.envs.base import ROUNDING, WIN_REWARD, Environment, EnvSettings, Observation, Split, Task, Wording
from ratchet.envs.chat.published import is_conversation, listed
from ratchet.envs.chat.sources import HubSettings, SourceRow, file_rows, hub_rows, require_package
from ratchet.envs.chat.task_table import Columns, Content, Entry, TaskTable, label, read_entry
from ratchet.envs.data import DataFolder
from ratchet.envs.messages import Chat, Message, read_messages
from ratchet.envs.own_code import source_digest


class RowSettings(EnvSettings):
    sources: ClassVar[tuple[str, ...]] = ("file", "hub")

    evaluation_tasks: PositiveInt | None = 1000
    file: Path | None = None
    """The rows, as JSONL, JSON, CSV, TSV, Excel or parquet, or a folder of such files, or one from `save_to_disk`."""
    hub: HubSettings | None = None
    """A Hugging Face dataset, in place of a file."""
    columns: Columns = Columns()
    template_options: dict[str, JsonValue] = Field(default_factory=dict)
    """Arguments for the model's chat template, such as {enable_thinking: false}."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if sum(getattr(self, source) is not None for source in self.sources) != 1:
            raise ValueError(f"give exactly one of {', '.join(self.sources)}, as in `file: tasks.jsonl`")
        return self


class RewardedSettings(RowSettings):
    success_score: float = Field(default=1.0, gt=0, le=1)
    """The least reward with which an episode counts as a success."""


class _ChatWording(Wording):
    """Words a chat for a person or an LLM teacher who plays. The policy reads the conversation itself."""

    def menu(self, goal: str, observation: Observation) -> str:
        if not observation.view.tools:
            return "any text, which is the reply"
        tools = json.dumps([tool["function"] for tool in observation.view.tools], ensure_ascii=False)
        return f'a final reply as text, or {{"tool_calls": [{{"name": …, "arguments": {{…}}}}]}} with these: {tools}'


class ChatEnvironment(Environment):
    settings: RowSettings
    is_chat = free_actions = takes_whole_reply = True
    full_wording = brief_wording = _ChatWording()

    def __init__(self, settings: RowSettings, data: DataFolder) -> None:
        super().__init__(settings, replace(data, path=settings.file) if settings.file else data)
        self.check_installed(settings)
        self.table = TaskTable(self._source_rows(), settings.columns, self._opening_of, self._content_of)
        if not self.table.rows:
            raise RatchetError(f"{settings.file or 'The dataset'} holds no rows.")

    @classmethod
    def check_installed(cls, settings: Any) -> None:
        if settings.hub:
            require_package("datasets", "datasets")

    def _source_rows(self) -> Iterable[SourceRow]:
        if self.settings.hub:
            return hub_rows(self.settings.hub)
        assert self.settings.file
        return file_rows(self.settings.file)

    def entry_of(self, source: SourceRow) -> Entry:
        """Read a further row as this environment reads its own, or raise ValueError."""
        return read_entry(source, dict(self.settings.columns), self._opening_of, self._content_of)

    def _opening_of(self, fields: dict[str, Any]) -> tuple[Message, ...]:
        prompt = fields["prompt"] = listed(fields.get("prompt"))
        if isinstance(prompt, list):
            if (messages := read_messages(prompt))[-1]["role"] == "assistant":
                raise ValueError("its prompt ends with the assistant's message, so there is nothing left to reply to")
            return messages
        if isinstance(prompt, str | int | float) and str(prompt).strip():
            return read_messages([{"role": "user", "content": str(prompt)}])
        others = [name for name in fields if name != "prompt"]
        if prompt is not None:
            raise ValueError("its prompt must be a text that is not empty, or a list of messages")
        advice = "name yours, as in `columns: {prompt: question}`"
        if is_conversation(fields):
            advice = "train on whole conversations with `use: conversations`"
        raise ValueError(
            f'it has no prompt, only the columns {others[:12]}. A row looks like {{"prompt": "What is 2 + 3?", '
            f'"answer": "5"}}. Write it so, or {advice}'
        )

    def _content_of(self, fields: dict[str, Any], opening: tuple[Message, ...]) -> Content:
        return Content([message["content"] for message in opening], label(fields.get("answer")))

    @property
    def is_built_in(self) -> bool:
        return not self.settings.own_functions

    def all_tasks(self, split: Split) -> Sequence[Task]:
        return self.table.tasks[split]

    def goal_of_task(self, task: Task) -> str:
        return self.table.rows[task.id].goal

    def row_of(self, task: Task) -> dict[str, Any]:
        """Each episode has its own copy, since the user's functions may change it."""
        return deepcopy(self.table.rows[task.id].fields)

    def reward(self, final: Observation) -> float:
        return WIN_REWARD * final.score

    def data_notes(self) -> Sequence[str]:
        count = self.table.repeated
        return [f"Rows that are left out, since they repeat another or a held-out task: {count:,}."] * bool(count)

    def code_version(self) -> str:
        modules = sorted({name.partition(":")[0] for name in self.settings.own_functions})
        # A file is in the keys by its content already, and any other source is not.
        return "".join(map(source_digest, modules)) + ("" if self.settings.file else self.table.digest)


def asking(chat: Chat, known: int = 0) -> Observation:
    """Make the observation that waits for a reply. Its text has the messages after the first `known`."""
    return Observation("\n\n".join(message["content"] for message in chat.messages[known:]), (), view=chat)


def ended(chat: Chat, reward: object, success_score: float) -> Observation:
    try:
        score = float(reward)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        raise InvalidOutcomeError(f"The reward must be a number from 0 to 1, and is {repr(reward)[:80]}.") from None
    return Observation("The episode is over.", (), score, True, score >= success_score - ROUNDING, chat)
