"""`use: dataset`: each row is a conversation that goes on while the model calls tools, and is then rewarded."""

import inspect
from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from string import ascii_uppercase
from typing import Any, Self

from pydantic import PositiveFloat, PositiveInt, field_validator, model_validator

from ratchet.envs.base import ANY_NUMBER, Advice, Expert, History, Observation, Session, Task
from ratchet.envs.chat.base import ChatEnvironment, RewardedSettings, asking, ended
from ratchet.envs.chat.generated import GeneratorSettings, QuestionGenerator
from ratchet.envs.chat.rewards import BUILT_IN_REWARDS, choices_of, written_answers
from ratchet.envs.chat.sources import SourceRow, require_package
from ratchet.envs.chat.toolbox import Connections, Toolbox
from ratchet.envs.chat.tools import failure
from ratchet.envs.data import DataFolder
from ratchet.envs.messages import Chat, Message, Said, ToolCall, shortened, storable
from ratchet.envs.own_code import own_function, require_arguments

MOST_RESULT_CHARACTERS = 100_000
USUAL_CONCURRENCY = 32
MALFORMED = "malformed"
"""The name under which the conversation holds a tool call that could not be read."""


class DatasetSettings(RewardedSettings):
    sources = ("file", "hub", "reasoning_gym")
    resource_keys = ("concurrency",)

    max_turns: PositiveInt = 10
    reasoning_gym: GeneratorSettings | None = None
    """One of reasoning-gym's generators, in place of a file."""
    system: str | None = None
    """The system prompt of each row that has none of its own."""
    reward: str | None = None
    """`exact`, `contains`, `number`, `choice`, or your own as module:function. With null it is `exact`, and for a
    generator its own score."""
    imitate_answers: bool | None = None
    """Whether a row's answer is its demonstration, where there are no tools and no other demonstrations. With null it
    is, unless the reward is your own, which would be called three times for each row before training."""
    tools: tuple[str, ...] = ()
    """The functions that the model may call, each as module:function."""
    mcp: Path | None = None
    """A JSON file with `mcpServers`, whose tools the model may call."""
    share_mcp: bool = False
    """Whether one process of each MCP server serves all episodes, which suits a server that keeps no state."""
    tool_seconds: PositiveFloat = 30
    """How long a tool may take over one call, before the model is told that it gave no answer."""
    concurrency: PositiveInt | None = None
    """Number of episodes whose tools and rewards run at once, in threads. With null it is 32 if a tool or the reward is
    asynchronous or an MCP server's, and otherwise 1."""

    @field_validator("reward")
    @classmethod
    def _is_known(cls, reward: str | None) -> str | None:
        if reward is not None and reward not in BUILT_IN_REWARDS and ":" not in reward:
            raise ValueError(f"it must be {', '.join(BUILT_IN_REWARDS)} or module:function, not {reward!r}")
        return reward

    @model_validator(mode="after")
    def _tools_end_in_time(self) -> Self:
        if (self.tools or self.mcp) and self.tool_seconds >= self.call_seconds:
            raise ValueError("tool_seconds must be below call_seconds, which is the limit for all the calls of a turn")
        return self

    @property
    def own_reward(self) -> str | None:
        return self.reward if self.reward and ":" in self.reward else None

    @property
    def own_functions(self) -> tuple[str, ...]:
        return (*self.tools, *filter(None, [self.own_reward]))


class Dataset(ChatEnvironment):
    Settings = DatasetSettings
    settings: DatasetSettings

    def __init__(self, settings: DatasetSettings, data: DataFolder) -> None:
        self.check_installed(settings)
        self._generator = settings.reasoning_gym and QuestionGenerator(settings.reasoning_gym)
        self._built_in = BUILT_IN_REWARDS.get(settings.reward or ("" if self._generator else "exact"))
        self._own_reward = own_function(settings.own_reward) if settings.own_reward else None
        self._takes_state = self._own_reward and "state" in inspect.signature(self._own_reward).parameters
        if settings.own_reward:
            require_arguments(settings.own_reward, "row", "messages", *["state"] * bool(self._takes_state))
        super().__init__(settings, data)
        self.rules = settings.system or ""
        self.toolbox = Toolbox(settings.tools, settings.mcp, settings.tool_seconds, settings.call_seconds)
        self._shared = self.toolbox.connections()
        waits = self.toolbox.waits or inspect.iscoroutinefunction(self._own_reward)
        at_once, has_own_servers = settings.concurrency or (USUAL_CONCURRENCY if waits else 1), self._has_own_servers
        if at_once > 1 or has_own_servers:
            self.lanes, self.steps_at_once = at_once if has_own_servers else ANY_NUMBER, at_once

    @classmethod
    def check_installed(cls, settings: DatasetSettings) -> None:
        super().check_installed(settings)
        if settings.reasoning_gym:
            require_package("reasoning_gym", "reasoning-gym")
        if settings.mcp:
            require_package("mcp", "mcp")

    @property
    def _has_own_servers(self) -> bool:
        return bool(self.settings.mcp) and not self.settings.share_mcp

    @property
    def is_built_in(self) -> bool:
        return super().is_built_in and not (self.settings.mcp or self._generator)

    def _source_rows(self) -> Iterable[SourceRow]:
        return self._generator.rows() if self._generator else super()._source_rows()

    def _opening_of(self, fields: dict[str, Any]) -> tuple[Message, ...]:
        *earlier, last = super()._opening_of(fields)
        if self._built_in:
            self._built_in.right_answers(fields)
        if self.settings.reward == "choice":
            lines = map("\n{}. {}".format, ascii_uppercase, choices_of(fields))
            last = last | {"content": last["content"] + "".join(lines)}
        return (*earlier, last)

    def start(self, task: Task) -> Session:
        messages, system = self.table.rows[task.id].opening, self.settings.system
        if system and messages[0]["role"] != "system":
            messages = ({"role": "system", "content": system}, *messages)
        chat = Chat(messages, self.toolbox.schemas, self.settings.template_options)
        own = self.toolbox.connections() if self._has_own_servers else None
        return _DatasetSession(self, task, chat, own or self._shared, closes_connections=own is not None)

    def score(self, episode: dict[str, Any], messages: Sequence[Message]) -> object:
        if not self._own_reward:
            judge = self._built_in or self._generator
            assert judge
            return judge.score(episode["row"], messages[-1]["content"])
        state = {"state": episode["state"]} if self._takes_state else {}
        reward = self._own_reward(episode["row"], deepcopy(list(messages)), **state)
        return self.toolbox.loop.start(reward).result() if inspect.iscoroutine(reward) else reward

    def expert(self, task: Task) -> Expert | None:
        # To imitate a bare answer where there are tools would teach the model to make their results up.
        wanted = not self._own_reward if self.settings.imitate_answers is None else self.settings.imitate_answers
        if self.toolbox.schemas or not wanted:
            return None
        row = self.table.rows[task.id].fields
        answers = self._built_in.right_answers(row) if self._built_in else written_answers(row)
        return _GivesAnswer(answers[0]) if answers else None

    def data_notes(self) -> Sequence[str]:
        names = ", ".join(schema["function"]["name"] for schema in self.toolbox.schemas)
        return [*super().data_notes(), *[f"The model may call: {names}."] * bool(names)]

    def code_version(self) -> str:
        return super().code_version() + self.toolbox.served_version

    def close(self) -> None:
        self._shared.close()
        self.toolbox.loop.close()


class _GivesAnswer(Expert):
    def __init__(self, answer: str) -> None:
        self._action = Said.of_message({"content": answer}).action

    def advise(self, goal: str, history: History, observation: Observation) -> Advice:
        return Advice(self._action, "")


class _DatasetSession(Session):
    def __init__(self, env: Dataset, task: Task, chat: Chat, connections: Connections, closes_connections: bool):
        self._env, self._connections, self._closes_connections = env, connections, closes_connections
        self._episode: dict[str, Any] = {"row": env.row_of(task), "state": {}}
        self.goal, self.observation = env.goal_of_task(task), asking(chat)

    def step(self, action: str) -> Observation:
        said, chat = Said.of_action(action), self.observation.view
        if said.problem:
            said = said.model_copy(update={"tool_calls": (ToolCall(name=MALFORMED),)})
        message = said.as_message(sum(len(earlier.get("tool_calls", ())) for earlier in chat.messages))
        chat = replace(chat, messages=(*chat.messages, message), follows_an_error=False)
        if not said.tool_calls:
            reward = self._env.score(self._episode, chat.messages)
            self.observation = ended(chat, reward, self._env.settings.success_score)
            return self.observation
        results = [
            failure(said.problem) if said.problem else self._env.toolbox.call(call, self._episode, self._connections)
            for call in said.tool_calls
        ]
        answers = (
            {"role": "tool", "content": storable(shortened(result.text, MOST_RESULT_CHARACTERS))}
            | {"tool_call_id": call["id"], "name": call["function"]["name"]}
            for call, result in zip(message["tool_calls"], results, strict=True)
        )
        has_failed = any(result.is_error for result in results)
        answered = replace(chat, messages=(*chat.messages, *answers), follows_an_error=has_failed)
        self.observation = asking(answered, known=len(chat.messages))
        return self.observation

    def close(self) -> None:
        if self._closes_connections:
            self._connections.close()
