"""TRL's GRPOTrainer, playing multi-turn episodes through `rollout_func` as its documentation describes."""

import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from typing import Any

from datasets import Dataset
from transformers import PrinterCallback, TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from ratchet.bench.padded import generate
from ratchet.bench.timing import Side
from ratchet.bench.workload import POCKET_PROMPT
from ratchet.envs.base import Environment
from ratchet.episodes import Episode
from ratchet.methods.backbone.grpo import GrpoSettings
from ratchet.models.policy import Policy
from ratchet.prompts.codec import Codec, Tokens
from ratchet.prompts.conversation import Conversation
from ratchet.training.ports import Request
from ratchet.training.settings import TrainSettings


class _TrlEpisode:
    """One episode as TRL takes it: a single sequence, and which of its tokens the policy wrote."""

    def __init__(self, env: Environment, codec: Codec, played: Episode) -> None:
        self.session, self._played = env.start(played.task), played
        self._conversation = Conversation(codec, POCKET_PROMPT, env, self.session.goal)
        self.tokens: Tokens = ()
        self.written: list[int] = []
        self.actions: list[str | None] = []

    def request(self) -> Request:
        prompt = self._conversation.prompt(self.session.observation)
        self.written += [0] * (len(prompt.tokens) - len(self.tokens))
        self.tokens = prompt.tokens
        return Request(0, prompt.tokens, None, prompt.max_reply_tokens, seed=len(self.actions))

    def reply_as_played(self) -> Tokens:
        return self._played.turns[len(self.actions)].reply.tokens

    def act(self, reply: Tokens) -> None:
        self.tokens += reply
        self.written += [1] * len(reply)
        self.actions.append(action := self._conversation.hear(reply))
        if action:
            self.session.step(action)


def _play(model: Any, codec: Codec, env: Environment, plays: Sequence[Episode], turns: int) -> list[_TrlEpisode]:
    with ThreadPoolExecutor(len(plays)) as threads:
        each: Any = threads.map if env.lanes else map
        episodes = list(each(lambda play: _TrlEpisode(env, codec, play), plays))
        for _ in range(turns):
            if live := [episode for episode in episodes if not episode.session.observation.done]:
                requests, replies = [one.request() for one in live], [one.reply_as_played() for one in live]
                list(each(_TrlEpisode.act, live, generate(model, codec, requests, replies)))
    for episode in episodes:
        episode.session.close()
    return episodes


class _StepClock(TrainerCallback):
    def __init__(self) -> None:
        self.step_ends: list[float] = []

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.step_ends.append(time.perf_counter())


def train_with_trl(
    policy: Policy,
    scratch: Path,
    env: Environment,
    plays: Sequence[Sequence[Episode]],
    train: TrainSettings,
    grpo: GrpoSettings,
) -> list[Side]:
    """Time TRL on the episodes that Ratchet played in each iteration. The first is an untimed warm-up."""
    sides, clock = [Side() for _ in plays], _StepClock()

    def rollout(prompts: list[str], trainer: Any) -> dict[str, object]:
        number = trainer.state.global_step
        episodes = _play(trainer.model, policy.codec, env, plays[number], env.settings.max_turns if number else 1)
        for one in episodes:
            steps = len(one.actions) - one.actions.count(None)
            sides[number].count(episodes=1, turns=len(one.actions), engine_steps=steps, trained_tokens=sum(one.written))
        penalties = [env.settings.invalid_penalty * one.actions.count(None) / len(one.actions) for one in episodes]
        return {
            "prompt_ids": [list(one.tokens[: one.written.index(1)]) for one in episodes],
            "completion_ids": [list(one.tokens[one.written.index(1) :]) for one in episodes],
            "env_mask": [one.written[one.written.index(1) :] for one in episodes],
            "logprobs": None,
            "earned": [
                env.reward(one.session.observation) - cost for one, cost in zip(episodes, penalties, strict=True)
            ],
        }

    def reward(earned: list[float], **_: object) -> list[float]:
        return earned

    settings = GRPOConfig(
        output_dir=str(scratch / "trl"),
        max_steps=len(plays),
        per_device_train_batch_size=len(plays[0]),
        num_generations=train.group_size,
        learning_rate=train.learning_rate,
        beta=grpo.kl,
        entropy_coef=grpo.entropy,
        # TRL's defaults for these four suit a GPU, and would slow it down several times here.
        use_cpu=True,
        bf16=False,
        activation_checkpointing=False,
        pad_to_multiple_of=None,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    os.environ.setdefault("TRL_EXPERIMENTAL_SILENCE", "1")
    trainer = GRPOTrainer(
        model=policy.model,
        processing_class=policy.tokenizer,
        args=settings,
        train_dataset=Dataset.from_dict(
            {"prompt": [one.task.id for step in plays for one in step[:: train.group_size]]}
        ),
        reward_funcs=reward,
        rollout_func=rollout,
        callbacks=[clock],
    )
    trainer.remove_callback(PrinterCallback)
    trainer.train()
    return [
        Side(end - start, side.work) for side, (start, end) in zip(sides[1:], pairwise(clock.step_ends), strict=True)
    ]
