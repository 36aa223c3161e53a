"""What a kind can see and do during a stage."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from ratchet.common.seeds import derive_seed, shuffled
from ratchet.common.stopwatch import spending
from ratchet.envs.base import Environment, Task
from ratchet.episodes import Episode, Group
from ratchet.training.demonstrations import Demonstration
from ratchet.training.imitation import demonstration_rows
from ratchet.training.memory import EnvMemory
from ratchet.training.ports import Learner
from ratchet.training.rollout import Play, PromptedPolicy, roll_out
from ratchet.training.samples import Row, Sample, TaughtRow
from ratchet.training.settings import TrainSettings


@dataclass
class Step:
    """Passed from hook to hook, each of which adds to it."""

    number: int
    group_size: int | None = None
    """In place of the stage's, if a kind sets it in `before_step`. With 0, nothing is played."""
    sampled: list[Group] = field(default_factory=list)
    """Every group that was played."""
    kept: list[Group] = field(default_factory=list)
    """Those that the backbone trains on."""
    roles: Sequence[str | None] = ()
    """Of every turn of those, in order, where a judge has given them."""
    samples: list[Sample] = field(default_factory=list)
    spread_samples: list[Sample] = field(default_factory=list)
    """These are dealt evenly over the mini-batches that `samples` fill, and add none of their own."""
    metrics: dict[str, float] = field(default_factory=dict)
    lost_episodes: int = 0
    audit_episodes: int = 0
    replayed_episodes: int = 0


class Kind:
    """One choice on one axis. Each hook is called on every axis, in their order, before the next hook."""

    def skills_for(self, task: Task) -> tuple[str, ...]:
        """Lines for the task's prompt."""
        return ()

    def skills_in(self, task: Task, seed: int) -> tuple[str, ...]:
        """Lines for the prompt of the training episode or demonstration that has this seed."""
        return self.skills_for(task)

    def before_step(self, stage: "Stage", step: Step) -> None:
        """Nothing has been played yet."""

    def gather(self, stage: "Stage", step: Step) -> None:
        """Play groups of episodes."""

    def score(self, stage: "Stage", step: Step) -> None:
        """Set or correct their advantages."""

    def add_samples(self, stage: "Stage", step: Step) -> None:
        """Say what the learner is to train on."""

    def after_step(self, stage: "Stage", step: Step) -> None:
        """The weights have been updated."""

    def after_stage(self, stage: "Stage") -> None:
        """The last step is over."""

    def state(self) -> dict[str, Any]:
        """JSON data, saved with each checkpoint."""
        return {}

    def restore(self, state: dict[str, Any]) -> None:
        """Take back what `state` returned."""


@dataclass
class Stage:
    """A stage on one environment. One that mixes several has one of these for each, with one agent and learner."""

    name: str
    seed: int
    settings: TrainSettings
    env_name: str
    env: Environment
    agent: PromptedPolicy
    learner: Learner
    demonstrations: Mapping[str, Demonstration]
    kinds: Sequence[Kind]
    cache: Path
    """A folder that outlives the run, for answers that are dear to get."""
    memory: Mapping[str, EnvMemory] = field(default_factory=dict)
    """Of the environments that earlier stages trained on, and this one does not."""
    earlier: Mapping[str, "Stage"] = field(default_factory=dict)
    """The stage as it would be in each of those environments that its retention may play."""
    method: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """For an entry of `earlier`, the method of the last stage that trained there. It has that stage's `settings`."""
    base_samples: Sequence[TaughtRow] = ()
    """Text that the base model wrote, with its predictions, where the method asks for it."""
    say: Callable[[str], None] = lambda message: None
    note: Callable[[str], None] = lambda doing: None
    """Is told what the step is doing, for a progress bar."""
    frozen_sampler: Callable[[], AbstractContextManager[None]] | None = None
    """Given where rollouts overlap with the update. Within it the sampler keeps the weights that it has."""
    mixed_with: Sequence[str] = ()
    """The other environments of a stage that mixes several."""
    is_lead: bool = True
    """Whether this is the stage's first environment, whose kinds do what is to be done once for the whole stage."""
    _played_ahead: dict[Play, Episode] = field(default_factory=dict)

    def skills_for(self, task: Task) -> tuple[str, ...]:
        return tuple(skill for kind in self.kinds for skill in kind.skills_for(task))

    def skills_in(self, task: Task, seed: int) -> tuple[str, ...]:
        return tuple(skill for kind in self.kinds for skill in kind.skills_in(task, seed))

    @cached_property
    def _training_tasks(self) -> dict[str, Task]:
        return {task.id: task for task in self.env.tasks("train")}

    def tasks(self, step: Step, round_number: int = 0) -> list[Task]:
        """A step's tasks. Each pass over the training set has its own order, as has each further round of a step."""
        pool, count = self.env.tasks("train"), self.settings.tasks
        places = [divmod(place, len(pool)) for place in range(step.number * count, (step.number + 1) * count)]
        passes = {number: shuffled(pool, self.seed, self.name, round_number, number) for number in dict(places)}
        return [passes[number][place] for number, place in places]

    def _group_size(self, step: Step) -> int:
        return self.settings.group_size if step.group_size is None else step.group_size

    def _plays(self, step: Step, tasks: Sequence[Task]) -> list[Play]:
        return self._plays_at(step, {(0, place): task for place, task in enumerate(tasks)})

    def _plays_at(self, step: Step, placed: Mapping[tuple[int, int], Task]) -> list[Play]:
        seeded = [
            (task, derive_seed(self.seed, self.name, step.number, *where, member))
            for where, task in placed.items()
            for member in range(self._group_size(step))
        ]
        return [Play(task, seed, self.skills_in(task, seed)) for task, seed in seeded]

    def _play(self, plays: Sequence[Play]) -> dict[Play, Episode]:
        episodes = roll_out(self.agent, self.env, plays, self.settings.temperature, note=self.note)
        return {play: episode for play, episode in zip(plays, episodes, strict=True) if episode}

    def play_ahead(self, step: Step) -> None:
        """An episode whose skills have changed by the time of `step` is played again."""
        self._played_ahead = self._play(self._plays(step, self.tasks(step)))

    def rollout(self, step: Step, tasks: Sequence[Task], round_number: int = 0) -> list[Group]:
        placed = {(round_number, place): task for place, task in enumerate(tasks)}
        return [group for group in self._groups(step, placed) if group.episodes]

    def rollout_at(self, step: Step, places: range) -> dict[int, Group]:
        """Play the tasks at these places in the sequence that the step's rounds of tasks form, laid end to end."""
        wheres = [divmod(place, self.settings.tasks) for place in places]
        batches = {number: self.tasks(step, number) for number in dict(wheres)}
        groups = self._groups(step, {(number, place): batches[number][place] for number, place in wheres})
        return {place: group for place, group in zip(places, groups, strict=True) if group.episodes}

    def _groups(self, step: Step, placed: Mapping[tuple[int, int], Task]) -> list[Group]:
        """Play a group of each task. The round and the place under which a task is given decide its seeds."""
        size, plays, tasks = self._group_size(step), self._plays_at(step, placed), placed.values()
        played = self._played_ahead | self._play([play for play in plays if play not in self._played_ahead])
        episodes = [played.get(play) for play in plays]
        groups = [Group(task, list(filter(None, episodes[size * n : size * (n + 1)]))) for n, task in enumerate(tasks)]
        step.sampled += [group for group in groups if group.episodes]
        step.lost_episodes += episodes.count(None)
        return groups

    def demonstration_rows(self, demonstration: Demonstration, least_score: float | None = None) -> list[Row]:
        task, agent = self._training_tasks[demonstration.task], self.agent
        skills = self.skills_in(task, derive_seed(self.seed, self.name, task.id))
        # Nearly all of this is the replay of the demonstration.
        with spending("environment"):
            return demonstration_rows(agent.codec, agent.prompt, self.env, task, demonstration, skills, least_score)

    def recorded_rows(self, task: Task) -> list[Row]:
        """Of the task's demonstration, if it has one."""
        return self.demonstration_rows(self.demonstrations[task.id]) if task.id in self.demonstrations else []
