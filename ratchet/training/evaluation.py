"""Measures a policy on held-out tasks."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from statistics import fmean

from pydantic import BaseModel

from ratchet.envs.base import Environment, Split, Task
from ratchet.seeds import derive_seed
from ratchet.training.rollout import Agent, Play, roll_out


class Outcome(BaseModel):
    task: str
    type: str
    subset: str | None
    success: bool
    score: float
    actions: list[str | None]


class Evaluation(BaseModel):
    version: int = 1
    outcomes: list[Outcome]
    lost: int
    """Episodes in which the environment broke down. They are left out, not scored."""

    @property
    def success(self) -> float:
        return fmean(outcome.success for outcome in self.outcomes)

    @property
    def score(self) -> float:
        return fmean(outcome.score for outcome in self.outcomes)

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


def evaluate(
    agent: Agent,
    env: Environment,
    split: Split,
    temperature: float,
    seed: int,
    skills_for: Callable[[Task], Iterable[str]] = lambda task: (),
    on_episode: Callable[[], None] = lambda: None,
) -> Evaluation:
    """A task's seed is the same for every policy, so any two evaluations are paired."""
    plays = [
        Play(task, derive_seed(seed, "evaluation", task.id, sample), tuple(skills_for(task)))
        for task in env.tasks(split)
        for sample in range(env.settings.evaluation_samples)
    ]
    outcomes = [
        Outcome(
            task=episode.task.id,
            type=episode.task.type,
            subset=env.subset(episode.task),
            success=episode.success,
            score=episode.score,
            actions=[turn.action and env.reportable(turn.action) for turn in episode.turns],
        )
        for episode in roll_out(agent, env, plays, temperature, on_episode)
        if episode
    ]
    return Evaluation(outcomes=outcomes, lost=len(plays) - len(outcomes))
