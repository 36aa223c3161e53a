"""Keeps some episodes in full, with each action's role, for the report's viewer. None of it affects training."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from statistics import pvariance
from typing import Annotated, Any

from pydantic import TypeAdapter

from ratchet.common.errors import EnvironmentFaultError, as_fault
from ratchet.envs.base import Environment
from ratchet.episodes import Episode, Group
from ratchet.judges.embedded import EmbeddedJudge
from ratchet.judges.settings import EmbeddedJudgeSettings
from ratchet.prompts.codec import Codec
from ratchet.storage.files import read_records, up_to
from ratchet.storage.versions import VERSIONS
from ratchet.training.stage import Kind, Stage, Step
from ratchet.training.transcripts import Transcript, transcribe

TRAINING_EPISODES = "training-episodes.jsonl"
MAX_TRANSCRIPTS = 200
"""Number of an evaluation's first episodes that are kept in full. They are the same tasks after every stage."""
_GROUPS, _PER_GROUP = 2, 4


class TrainingTranscript(Transcript):
    version: Annotated[int, up_to(VERSIONS[TRAINING_EPISODES])] = VERSIONS[TRAINING_EPISODES]
    env: str
    step: int
    """The training step in which the episode was played, counted from 1."""
    roles_gave_credit: bool


def read_training_episodes(stage_result: Path) -> list[TrainingTranscript]:
    file = stage_result / TRAINING_EPISODES
    return list(read_records(file, TypeAdapter(TrainingTranscript))) if file.exists() else []


def evaluation_transcripts(codec: Codec, env: Environment, episodes: Sequence[Episode]) -> list[Transcript]:
    return [transcribe(codec, env, one, _roles_to_show(env, one)) for one in episodes[:MAX_TRANSCRIPTS]]


def _roles_to_show(env: Environment, episode: Episode) -> Sequence[str]:
    # A method that uses no judge must not be stopped by an environment's `progress`.
    with suppress(EnvironmentFaultError), as_fault():
        return EmbeddedJudge(EmbeddedJudgeSettings().discoveries).roles(env, [episode])
    return ()


class Recording(Kind):
    """Keeps episodes from the groups whose rewards vary most, at the first step with rollouts and at the last."""

    def __init__(self) -> None:
        self._first: list[TrainingTranscript] = []
        self._last: list[TrainingTranscript] = []

    @property
    def kept(self) -> list[TrainingTranscript]:
        return [*self._first, *self._last]

    def after_step(self, stage: Stage, step: Step) -> None:
        if not self._first:
            self._first = _recorded(stage, step)
        elif step.number == stage.settings.steps - 1:
            self._last = _recorded(stage, step)

    def state(self) -> dict[str, Any]:
        return {"first": [one.model_dump() for one in self._first], "last": [one.model_dump() for one in self._last]}

    def restore(self, state: dict[str, Any]) -> None:
        self._first, self._last = ([TrainingTranscript(**one) for one in state[when]] for when in ("first", "last"))


def _recorded(stage: Stage, step: Step) -> list[TrainingTranscript]:
    roles = iter(step.roles)
    judged = {id(one): list(islice(roles, len(one.turns))) for group in step.kept for one in group.episodes}
    about = {"env": stage.env_name, "step": step.number + 1, "roles_gave_credit": bool(step.roles)}
    transcripts = []
    for group in sorted(step.kept or step.sampled, key=_reward_variance, reverse=True)[:_GROUPS]:
        for place in _best_and_worst(group):
            episode, advantages = group.episodes[place], group.advantages[place] if group.advantages else ()
            shown = judged.get(id(episode)) or _roles_to_show(stage.env, episode)
            transcript = transcribe(stage.agent.codec, stage.env, episode, shown, advantages)
            transcripts.append(TrainingTranscript.model_validate(dict(transcript) | about))
    return transcripts


def _reward_variance(group: Group) -> float:
    return pvariance([episode.reward for episode in group.episodes])


def _best_and_worst(group: Group) -> list[int]:
    ranked = sorted(range(len(group.episodes)), key=lambda place: -group.episodes[place].reward)
    return list(dict.fromkeys([*ranked[: _PER_GROUP // 2], *ranked[-_PER_GROUP // 2 :]]))
