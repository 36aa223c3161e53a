"""Runs a trained agent from Python."""

import tempfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Self

from ratchet.common.process_setup import protect_privacy
from ratchet.config.layers import overlay, read_settings
from ratchet.config.loading import PARAMS_FILE
from ratchet.config.workspace import Workspace
from ratchet.envs.base import Split
from ratchet.results.recording import evaluation_transcripts
from ratchet.tasks.agents.evaluation import playing_config
from ratchet.tasks.agents.lookup import require_agent
from ratchet.tasks.checks.preflight import check_before_start
from ratchet.tasks.runtime.runtime import Runtime
from ratchet.training import rollout
from ratchet.training.evaluation import evaluation_seed
from ratchet.training.transcripts import Exchange, Transcript

__all__ = ["Agent", "Exchange", "Transcript"]


class Agent:
    """With the prompts and skills that it was trained with. It keeps environments open, so use it in a `with` block.

    Tasks come from the workspace around the current folder, or outside one from sample data.
    """

    def __init__(self, source: str | Path, *, device: str | None = None, trust_remote_code: bool = False) -> None:
        """`source` is an export, RUN[/STAGE] or models:/NAME@champion."""
        protect_privacy()
        self._opened = ExitStack()
        self._workspace = Workspace.around(Path()) or Workspace(
            Path(self._opened.enter_context(tempfile.TemporaryDirectory(prefix="ratchet-")))
        )
        self._stored = require_agent(str(source), self._workspace)
        model = {"trust_remote_code": trust_remote_code} | ({"device": device} if device else {})
        self._settings = overlay(self._stored.playing_settings(), {"model": model})
        self._bank, self._runtime = self._stored.snapshot.read_bank(), cache(self._open_runtime)
        self._loaded: dict[str, rollout.PromptedPolicy] = {}
        self._engine = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._opened:
            self._engine.close()

    def tasks(self, env: str, split: Split = "test") -> list[str]:
        return [task.id for task in self._runtime(env).env(env).all_tasks(split)]

    def play(self, env: str, task: str | Path, *, temperature: float | None = None, sample: int = 0) -> Transcript:
        """`task` is as for `ratchet play`. The same `sample` gives the same episode, and 0 is the evaluation's."""
        runtime = self._runtime(env)
        config, opened = runtime.config, runtime.env(env)
        found = opened.find_task(str(task))
        player = self._player(runtime, env)
        skills = runtime.library(self._bank, env).lines_for(found)
        play = rollout.Play(found, evaluation_seed(config.seed, found, sample), skills)
        temperature = config.evaluation.temperature if temperature is None else temperature
        episodes = list(filter(None, rollout.roll_out(player, opened, [play], temperature)))
        return evaluation_transcripts(player.codec, opened, episodes)[0]

    def _player(self, runtime: Runtime, env: str) -> rollout.PromptedPolicy:
        """An agent with weights for each stage holds one model at a time, since two might not fit on the GPU."""
        if (model := self._stored.snapshot.model_for(env)) not in self._loaded:
            self._loaded.clear()
            self._engine.close()
            self._loaded[model] = self._engine.enter_context(runtime.engines.player(model))
        return self._loaded[model]

    def _open_runtime(self, env: str) -> Runtime:
        settings, params = self._settings, self._workspace.root / PARAMS_FILE
        named = read_settings(params).get("envs", {}).get(env, {}) if params.exists() else {}
        if env not in settings["envs"] and "use" in named:
            settings = overlay(settings, {"envs": {env: named}})
        config = playing_config(self._workspace.root, settings, self._stored.snapshot.model, [env])
        check_before_start(self._workspace, config)
        return self._opened.enter_context(Runtime(self._workspace, config))
