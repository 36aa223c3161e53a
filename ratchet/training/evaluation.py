"""Measures a policy on held-out tasks."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Annotated

from pydantic import BaseModel

from ratchet.envs.base import Environment, Split, Task
from ratchet.episodes import Episode
from ratchet.files import up_to
from ratchet.seeds import derive_seed
from ratchet.training.rollout import Agent, Play, roll_out
from ratchet.versions import VERSIONS

TRANSCRIPTS_OF_EACH_OUTCOME = 2


class Outcome(BaseModel):
    task: str
    type: str
    subset: str | None
    success: bool
    score: float
    actions: list[str | None]


class Exchange(BaseModel):
    observation: str
    reply: str
    action: str | None


class Transcript(BaseModel):
    task: str
    goal: str
    turns: list[Exchange]
    success: bool
    score: float


class Evaluation(BaseModel):
    version: Annotated[int, up_to(VERSIONS["evaluation.json"])] = VERSIONS["evaluation.json"]
    outcomes: list[Outcome]
    lost: int
    """Episodes in which the environment broke down. They are left out, not scored."""
    transcripts: list[Transcript] = []
    """The first few wins and losses, in full."""
    without_skills: "Evaluation | None" = None
    """The same tasks and seeds with no skill in the prompt, if any was shown."""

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
    played = roll_out(agent, env, plays, temperature, on_episode)
    result = _evaluation(agent, env, played)
    if bare := [replace(play, skills=()) for play in plays if play.skills]:
        replayed = iter(roll_out(agent, env, bare, temperature))
        played = [next(replayed) if play.skills else episode for play, episode in zip(plays, played, strict=True)]
        result.without_skills = _evaluation(agent, env, played)
    return result


def _evaluation(agent: Agent, env: Environment, played: Sequence[Episode | None]) -> Evaluation:
    episodes = list(filter(None, played))
    outcomes = [
        Outcome(
            task=episode.task.id,
            type=episode.task.type,
            subset=env.subset(episode.task),
            success=episode.success,
            score=episode.score,
            actions=[turn.action and env.reportable(turn.action) for turn in episode.turns],
        )
        for episode in episodes
    ]
    return Evaluation(
        outcomes=outcomes, lost=len(played) - len(outcomes), transcripts=_transcripts(agent, env, episodes)
    )


def _transcripts(agent: Agent, env: Environment, episodes: Sequence[Episode]) -> list[Transcript]:
    wins, losses = ([one for one in episodes if one.success == won] for won in (True, False))
    return [
        Transcript(
            task=episode.task.id,
            goal=env.reportable(episode.goal),
            turns=[
                Exchange(
                    observation=env.reportable(turn.observation),
                    reply=env.reportable(agent.codec.decode(turn.reply.tokens)),
                    action=turn.action and env.reportable(turn.action),
                )
                for turn in episode.turns
            ],
            success=episode.success,
            score=episode.score,
        )
        for episode in (*wins[:TRANSCRIPTS_OF_EACH_OUTCOME], *losses[:TRANSCRIPTS_OF_EACH_OUTCOME])
    ]
