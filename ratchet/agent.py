"""Runs a trained agent from Python."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import cache, partial
from pathlib import Path
from typing import Any, Self

from ratchet.common.errors import RatchetError
from ratchet.common.process_setup import protect_privacy
from ratchet.config.layers import overlay, read_settings
from ratchet.config.loading import PARAMS_FILE
from ratchet.config.workspace import Workspace
from ratchet.envs.base import Split
from ratchet.envs.chat.completions import reply_message
from ratchet.envs.messages import Message
from ratchet.results.recording import evaluation_transcripts
from ratchet.tasks.agents.evaluation import playing_config
from ratchet.tasks.agents.lookup import require_agent
from ratchet.tasks.agents.prompter import Prompter
from ratchet.tasks.checks.preflight import check_before_start
from ratchet.tasks.runtime.runtime import Runtime
from ratchet.tasks.serving.batching import Batcher, whole_replies
from ratchet.tasks.serving.own_episode import OwnEpisode
from ratchet.tasks.serving.requests import read_request
from ratchet.training import rollout
from ratchet.training.evaluation import evaluation_seed
from ratchet.training.transcripts import Exchange, Transcript

__all__ = ["Agent", "Exchange", "OwnEpisode", "Transcript"]


class Agent:
    """A trained agent with its own prompts and skills. It keeps environments open, so use it in a `with` block.

    Tasks come from the workspace around the current folder, or outside one from sample data.
    """

    def __init__(self, source: str | Path, *, device: str | None = None, trust_remote_code: bool = False) -> None:
        """`source` is an export, RUN[/STAGE] or models:/NAME@champion."""
        protect_privacy()
        self._opened = ExitStack()
        self._workspace = self._opened.enter_context(Workspace.here_or_temporary())
        self._stored = require_agent(str(source), self._workspace)
        model = {"trust_remote_code": trust_remote_code} | ({"device": device} if device else {})
        self._prompter = self._opened.enter_context(closing(Prompter(self._stored, self._workspace, {"model": model})))
        self._bank, self._runtime = self._stored.snapshot.read_bank(), cache(self._open_runtime)
        self._loaded: dict[str, rollout.PromptedPolicy] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._loaded.clear()
        self._opened.close()

    def tasks(self, env: str, split: Split = "test") -> list[str]:
        return [task.id for task in self._runtime(env).env(env).all_tasks(split)]

    def play(self, env: str, task: str | Path, *, temperature: float | None = None, sample: int = 0) -> Transcript:
        """`task` is as for `ratchet play`. The same `sample` gives the same episode, and 0 is the evaluation's."""
        runtime = self._runtime(env)
        config, opened = runtime.config, runtime.env(env)
        found = opened.find_task(str(task))
        player = self._player(env)
        skills = runtime.library(self._bank, env).lines_for(found)
        play = rollout.Play(found, evaluation_seed(config.seed, found, sample), skills)
        temperature = config.evaluation.temperature if temperature is None else temperature
        episodes = list(filter(None, rollout.roll_out(player, opened, [play], temperature)))
        return evaluation_transcripts(player.codec, opened, episodes)[0]

    def begin(self, env: str, goal: str, *, temperature: float | None = None, seed: int = 0) -> OwnEpisode:
        """Start an episode that your own loop plays, with the prompts and skills of `env`."""
        opened, skills = self._runtime(env).env(env), self._prompter.skills(env, goal)
        if opened.is_chat:
            raise RatchetError(f"{env} takes whole conversations, so call `reply`.")
        temperature = self._prompter.temperature if temperature is None else temperature
        return OwnEpisode(partial(self._player, env), opened, goal, skills, temperature, seed)

    def reply(
        self,
        messages: list[Message],
        tools: Sequence[dict[str, Any]] = (),
        *,
        env: str | None = None,
        temperature: float | None = None,
        seed: int | None = None,
    ) -> Message:
        """Give the assistant's next message, as `ratchet serve` would. By default, `env` is the last one trained."""
        env = self._prompter.env_or_newest(env)
        request = read_request({"messages": messages, "tools": list(tools), "temperature": temperature, "seed": seed})
        with closing(Batcher(self._player(env))) as batcher:
            [said] = whole_replies([lambda tell: batcher.submit(request.job(self._prompter, env, tell))])
        return reply_message(said)

    def _player(self, env: str) -> rollout.PromptedPolicy:
        """An agent with weights for each stage holds one model at a time, since two might not fit on the GPU."""
        if (model := self._stored.snapshot.model_for(env)) not in self._loaded:
            self._loaded.clear()
            self._loaded[model] = self._prompter.load(model)
        return self._loaded[model]

    def _open_runtime(self, env: str) -> Runtime:
        settings, params = self._prompter.settings, self._workspace.root / PARAMS_FILE
        named = read_settings(params).get("envs", {}).get(env, {}) if params.exists() else {}
        if env not in settings["envs"] and "use" in named:
            settings = overlay(settings, {"envs": {env: named}})
        config = playing_config(self._workspace.root, settings, self._stored.snapshot.model, [env])
        check_before_start(self._workspace, config)
        return self._opened.enter_context(Runtime(self._workspace, config))
