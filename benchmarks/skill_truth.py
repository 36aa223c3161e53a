"""A kind that only watches: it measures what each skill really adds, with far more episodes than an audit could spend.

It goes on the retention axis, and leaves the run as it would have been. `skill_lifecycle.py` reads its metrics.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ratchet.common.seeds import derive_seed, shuffled
from ratchet.envs.base import Task
from ratchet.methods import Kind, KindSettings
from ratchet.methods.skills.static import StaticSkills
from ratchet.skills.bank import Skill
from ratchet.skills.library import Library
from ratchet.training.rollout import Play, roll_out
from ratchet.training.stage import Stage, Step

WHOLE_BANK = "*"
MATTERS, STANDARD_ERRORS = 0.03, 2.58
"""A skill truly helps or harms if it moves success by this much, and its 99% interval leaves out zero."""


@dataclass(frozen=True)
class Truth:
    contribution: float
    error: float
    pairs: int

    @property
    def sign(self) -> int:
        is_clear = abs(self.contribution) >= max(MATTERS, STANDARD_ERRORS * self.error)
        return int(math.copysign(is_clear, self.contribution))


def read_truths(history: Sequence[Mapping[str, float]]) -> dict[tuple[int, str], Truth]:
    """Return the true contributions by the number of steps taken and the skill's id."""
    metrics = {name: value for step in history for name, value in step.items()}
    places = [name.removeprefix("truth/") for name in metrics if name.startswith("truth/")]
    return {
        (int(place.partition("/")[0]), place.partition("/")[2]): Truth(
            metrics[f"truth/{place}"], metrics[f"truth_error/{place}"], int(metrics[f"truth_pairs/{place}"])
        )
        for place in places
    }


class TruthSettings(KindSettings):
    at: tuple[int, ...] = ()
    """After these numbers of steps every active skill is measured. A skill is also measured just after it retires."""
    pairs: int = 400
    """The most pairs for one skill. The first checkpoint, on which most scores rest, has twice as many."""
    temperature: float = 0.4

    def build(self) -> Kind:
        return TruthWatcher(self)


class TruthWatcher(Kind):
    def __init__(self, settings: TruthSettings) -> None:
        self.settings = settings

    def before_step(self, stage: Stage, step: Step) -> None:
        if step.number == 0:
            self._measure(stage, step, 0)

    def after_step(self, stage: Stage, step: Step) -> None:
        self._measure(stage, step, step.number + 1)

    def _measure(self, stage: Stage, step: Step, taken: int) -> None:
        [library] = [kind.library for kind in stage.kinds if isinstance(kind, StaticSkills)]
        retired = {one.skill for one in library.decisions if (one.op, one.step) == ("retire", taken)}
        is_due = taken in self.settings.at
        skills = [skill for skill in library.bank.of(library.env) if skill.id in retired or (is_due and skill.active)]
        tasks, samples = shuffled(stage.env.tasks("train"), stage.seed, "truth"), range(1 if taken else 2)

        def pairs_of(task: Task, shown: Sequence[Skill], instead: Sequence[Skill]) -> list[tuple[Play, Play]]:
            seeds = [derive_seed(stage.seed, "truth", taken, task.id, sample) for sample in samples]
            return [
                (Play(task, seed, library.lines(shown)), Play(task, seed, library.lines(instead))) for seed in seeds
            ]

        pairs = {
            skill.id: [
                pair
                for task, shown in _routed(library, skill, tasks)[: self.settings.pairs]
                for pair in pairs_of(task, shown, [other for other in shown if other is not skill])
            ]
            for skill in skills
        }
        if is_due:
            few = tasks[: self.settings.pairs]
            pairs[WHOLE_BANK] = [pair for task in few for pair in pairs_of(task, library.shown(task, library.env), ())]
        plays = list(dict.fromkeys(one for own in pairs.values() for pair in own for one in pair))
        episodes = roll_out(stage.agent, stage.env, plays, self.settings.temperature)
        won = {one: episode.success for one, episode in zip(plays, episodes, strict=True) if episode}
        for name, own in pairs.items():
            if gains := [won[shown] - won[hidden] for shown, hidden in own if shown in won and hidden in won]:
                mean = sum(gains) / len(gains)
                error = math.sqrt(sum((gain - mean) ** 2 for gain in gains) + 1) / len(gains)
                found = {"truth": mean, "truth_error": error, "truth_pairs": len(gains)}
                step.metrics |= {f"{what}/{taken}/{name}": value for what, value in found.items()}


def _routed(library: Library, skill: Skill, tasks: Sequence[Task]) -> list[tuple[Task, list[Skill]]]:
    """List the tasks that are shown the skill, or would be, apart from those that it was written from."""
    fair = (task for task in tasks if task.id not in skill.provenance.tasks)
    return [(task, shown) for task in fair if skill in (shown := library.shown(task, library.env, also=[skill]))]
