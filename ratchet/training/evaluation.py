"""Measures a policy on held-out tasks."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import chain
from statistics import fmean
from typing import Annotated

from pydantic import BaseModel

from ratchet.common.seeds import derive_seed
from ratchet.envs.base import Environment, Split, Task
from ratchet.episodes import Episode
from ratchet.storage.files import up_to
from ratchet.storage.versions import VERSIONS
from ratchet.training.held_out_loss import recorded_log_probs
from ratchet.training.rollout import Play, PromptedPolicy, roll_out
from ratchet.training.transcripts import Transcript


class Outcome(BaseModel):
    task: str
    type: str
    subset: str | None
    success: bool | float
    """For a recorded conversation, this and the score are the geometric mean of its tokens' probabilities."""
    score: float
    actions: list[str | None]


class Evaluation(BaseModel):
    version: Annotated[int, up_to(VERSIONS["evaluation.json"])] = VERSIONS["evaluation.json"]
    outcomes: list[Outcome]
    lost: int
    """Number of episodes in which the environment broke down. They are left out, and not scored."""
    transcripts: list[Transcript] = []
    """Full transcripts of the evaluation's first episodes."""
    without_skills: "Evaluation | None" = None
    """The evaluation of the same tasks and seeds with no skills in the prompt, or None if none were shown."""
    loss: float | None = None
    """For recorded conversations, the mean negative log-probability of a token of their replies."""

    @property
    def success(self) -> float:
        return fmean(outcome.success for outcome in self.outcomes)

    @property
    def score(self) -> float:
        return fmean(outcome.score for outcome in self.outcomes)

    @property
    def out_of_format(self) -> float:
        actions = [action for outcome in self.outcomes for action in outcome.actions]
        return actions.count(None) / len(actions) if actions else 0.0

    @property
    def task_count(self) -> int:
        return len({outcome.task for outcome in self.outcomes})

    def breakdown(self) -> dict[str, dict[str, float]]:
        """Success and episode count for each task type, each subset, and each type within a subset."""
        parts = defaultdict(list)
        for outcome in self.outcomes:
            subsets = [outcome.subset, f"{outcome.subset}/{outcome.type}"] if outcome.subset else []
            for name in (outcome.type, *subsets):
                parts[name].append(outcome.success)
        return {name: {"success": fmean(wins), "episodes": len(wins)} for name, wins in sorted(parts.items())}


def evaluation_size(env: Environment, split: Split) -> int:
    return len(env.tasks(split)) * env.settings.evaluation_samples


def evaluation_seed(seed: int, task: Task, sample: int) -> int:
    return derive_seed(seed, "evaluation", task.id, sample)


def evaluate(
    agent: PromptedPolicy,
    env: Environment,
    split: Split,
    temperature: float,
    seed: int,
    skills_for: Callable[[Task], Iterable[str]] = lambda task: (),
    on_episode: Callable[[], None] = lambda: None,
    transcripts_of: Callable[[Sequence[Episode]], list[Transcript]] = lambda episodes: [],
    note: Callable[[str], None] = lambda doing: None,
    only: Sequence[Task] = (),
) -> Evaluation:
    """Evaluate an agent on a split. Seeds do not depend on the policy, so evaluations with one seed are paired.

    With `only`, just those tasks of the split are played, and not a second time without their skills.
    """
    tasks = only or env.tasks(split)
    if env.is_measured_by_loss:
        return _by_loss(agent, env, tasks, skills_for)
    plays = [
        Play(task, evaluation_seed(seed, task, sample), tuple(skills_for(task)))
        for task in tasks
        for sample in range(env.settings.evaluation_samples)
    ]
    played = roll_out(agent, env, plays, temperature, on_episode, note)
    result = _evaluation(env, played)
    result.transcripts = transcripts_of(list(filter(None, played)))
    if not only and (bare := [replace(play, skills=()) for play in plays if play.skills]):
        replayed = iter(roll_out(agent, env, bare, temperature))
        played = [next(replayed) if play.skills else episode for play, episode in zip(plays, played, strict=True)]
        result.without_skills = _evaluation(env, played)
    return result


def _by_loss(
    agent: PromptedPolicy, env: Environment, tasks: Sequence[Task], skills_for: Callable[[Task], Iterable[str]]
) -> Evaluation:
    scored = dict(recorded_log_probs(agent, env, tasks, skills_for))
    outcomes = [
        Outcome(task=task.id, type=task.type, subset=None, success=likelihood, score=likelihood, actions=[])
        for task, likelihood in zip(scored, (math.exp(fmean(own)) for own in scored.values()), strict=True)
    ]
    return Evaluation(outcomes=outcomes, lost=len(tasks) - len(outcomes), loss=-fmean(chain(*scored.values())))


def _evaluation(env: Environment, played: Sequence[Episode | None]) -> Evaluation:
    outcomes = [
        Outcome(
            task=episode.task.id,
            type=episode.task.type,
            subset=env.subset(episode.task),
            success=episode.success,
            score=episode.score,
            actions=[turn.action and env.reportable(turn.action) for turn in episode.turns],
        )
        for episode in filter(None, played)
    ]
    return Evaluation(outcomes=outcomes, lost=len(played) - len(outcomes))
