"""The interface between an environment and everything else."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from ratchet.common.errors import EnvironmentFaultError, InvalidOutcomeError, RatchetError, as_fault
from ratchet.common.seeds import derive_seed, shuffled
from ratchet.common.settings import Settings
from ratchet.envs.data import DataFolder
from ratchet.envs.messages import Chat
from ratchet.envs.own_code import is_ratchet_module, source_digest

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")
WIN_REWARD = 10.0
ROUNDING = 1e-6
"""A sum of rewards may be off by this relative error, which allows for single precision."""
OPENING_SECONDS = 600
"""The least time that an environment is given to start a worker or to list its tasks, which may load a dataset."""
ANY_NUMBER = 1 << 20
"""The `lanes` of an environment whose episodes hold nothing scarce between their steps."""
_DAY_SECONDS = 86_400


class EnvSettings(Settings):
    resource_keys: ClassVar[tuple[str, ...]] = ("workers", "call_seconds", "schedule")

    use: str | None = None
    """The environment that this name stands for: `dataset`, `harness`, `conversations`, or any other."""
    data: Literal["auto", "sample", "official"] = "auto"
    """Which data to use. `auto` means the official data once it has been imported, and the sample until then."""
    demonstrations: Path | None = None
    """A file of your own demonstrations or conversations, as JSONL, JSON or parquet, in place of the expert's."""
    expert_seconds: float = Field(default=120, gt=0, le=_DAY_SECONDS)
    """How long your own expert may take over one action before that counts as a hang."""
    max_turns: PositiveInt = 30
    """Most turns in an episode. One that is not over by then has failed."""
    invalid_penalty: NonNegativeFloat = 0.1
    """Penalty that is subtracted from the reward of a turn whose reply is out of format."""
    train_tasks: PositiveInt | None = None
    """Number of training tasks to use, as a fixed sample. With null, all are used."""
    evaluation_tasks: PositiveInt | None = None
    """Number of evaluation tasks to use, as a fixed sample. With null, all are used."""
    evaluation_samples: PositiveInt = 1
    """Number of episodes to play of each evaluation task."""
    history: NonNegativeInt | None = None
    """Overrides `prompt.history` for this environment."""
    max_reply_tokens: PositiveInt | None = None
    """Overrides `prompt.max_reply_tokens` for this environment."""
    workers: NonNegativeInt = 0
    """Number of worker processes that run the episodes and the experts. With 0, they run in Ratchet's own process."""
    call_seconds: float = Field(default=120, gt=0, le=_DAY_SECONDS)
    """How long your own environment, a worker or a simulator may take over one call before that counts as a hang."""
    schedule: Literal["auto", "cohorts", "together", "no_barrier"] = "auto"
    """Which episodes are sampled side by side. `together`: all step, and then all are sampled. `cohorts`: one half
    steps while the other is sampled. `no_barrier`: whichever are ready, so a run is not bit-repeatable. `auto`:
    `no_barrier` if the sampler batches continuously, as vLLM does, and otherwise `together`."""

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        cls.resource_keys = tuple(dict.fromkeys([*EnvSettings.resource_keys, *cls.resource_keys]))

    @property
    def own_functions(self) -> tuple[str, ...]:
        """The user's functions that these settings name, each as module:function."""
        return ()


@dataclass(frozen=True, slots=True)
class Task:
    id: str
    type: str


@dataclass(frozen=True, slots=True)
class Observation:
    """All that a player sees after an action."""

    text: str
    actions: tuple[str, ...]
    score: float = 0.0
    done: bool = False
    success: bool = False
    view: Any = None
    """What the player can see, in a form that saves the environment's wordings and expert from parsing `text`."""


def checked_observation(observation: object) -> Observation:
    if not (isinstance(observation, Observation) and isinstance(observation.text, str)):
        raise InvalidOutcomeError("A session's `observation` must be an Observation whose text is a string.")
    if not (_is_finite(observation.score) and -ROUNDING <= observation.score <= 1 + ROUNDING):
        raise InvalidOutcomeError(f"The score {observation.score!r} is not between 0 and 1.")
    return observation


def checked_reward(reward: float) -> float:
    if not _is_finite(reward):
        raise InvalidOutcomeError(f"The reward {reward!r} is not a finite number.")
    return reward


def _is_finite(number: float) -> bool:
    try:
        return math.isfinite(number)
    except TypeError:
        return False


def is_refusal(before: Observation, after: Observation) -> bool:
    return after.text == before.text or is_stated_refusal(after)


def is_stated_refusal(after: Observation) -> bool:
    if isinstance(after.view, Chat):
        return after.view.follows_an_error
    return after.text.startswith(("Nothing happens", "No known action"))


@dataclass(frozen=True, slots=True)
class Advice:
    action: str
    reason: str


History = Sequence[tuple[Observation, str]]
"""Each earlier observation with the action that was taken on it."""


class Session(ABC):
    """One episode of one task."""

    goal: str
    observation: Observation

    @abstractmethod
    def step(self, action: str) -> Observation:
        """Take any text as an action, and set and return the new observation."""

    def every_action(self) -> Sequence[str]:
        """List every admissible action for a person who plays, where that costs too much to do in each observation."""
        return self.observation.actions

    def close(self) -> None:  # noqa: B027 (most sessions hold nothing)
        """Release whatever the episode holds, such as a simulator."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # The episode has been played by now, so a fault in closing it does not void it.
        with suppress(EnvironmentFaultError), as_fault():
            self.close()


def opening_digest(session: Session) -> int:
    """Hash all that a player sees at the start of an episode. The order of the actions makes no difference."""
    seen = session.observation
    return derive_seed(str(session.goal), str(seen.text), sorted(map(str, seen.actions)))


class Expert(ABC):
    """A teacher for one task."""

    @abstractmethod
    def advise(self, goal: str, history: History, observation: Observation) -> Advice | None:
        """Return the next action with its reason, or None if the expert knows no way on."""


class Wording:
    """How an episode is put to the policy. It is given only what a player sees, so it cannot leak hidden state."""

    def goal(self, goal: str) -> str:
        return goal

    def text(self, observation: Observation) -> str:
        return observation.text

    def choices(self, goal: str, observation: Observation) -> dict[str, str]:
        """Map each thing that the policy may say in `choice` mode to the action that it stands for."""
        return {action: action for action in observation.actions}

    def menu(self, goal: str, observation: Observation) -> str:
        """Return the list of actions that the prompt shows to a policy that writes its own."""
        return "; ".join(observation.actions)


class Environment(ABC):
    Settings: ClassVar[type[EnvSettings]] = EnvSettings
    """The keys that `envs.NAME` takes in params.yaml."""
    rules = ""
    """What a player must know before the first turn."""
    full_wording = Wording()
    brief_wording = Wording()
    """A wording that gives the same facts as `full_wording` in few tokens, for the pocket model."""
    lanes: int | None = None
    """Number of episodes that a simulator outside Python can run at once. They are stepped in threads."""
    steps_at_once: int | None = None
    """Number of those episodes that may be in the middle of a call at once, if that is fewer than `lanes`."""
    free_actions = False
    """True where the sensible actions cannot be listed, so that `choice` decoding does not apply."""
    takes_whole_reply = False
    """True where the environment says in its own rules how to reply, and finds the action itself."""
    action_tags: tuple[str, ...] = ()
    """Set where an action is already a tag, such as `<search>…</search>`, and needs no `<action>` around it."""
    is_chat = False
    """True where each observation's `view` is a `Chat`, and each action is a `Said`."""
    is_measured_by_loss = False
    """True where nothing rewards a reply, so that the policy is scored on how likely it finds the expert's."""

    def __init__(self, settings: EnvSettings, data: DataFolder) -> None:
        self.settings = settings
        self.data = data

    @property
    def is_built_in(self) -> bool:
        """Whether all its code is Ratchet's own. The calls of any other environment are supervised."""
        return is_ratchet_module(type(self).__module__)

    @property
    def stepping_threads(self) -> int:
        """Number of threads in which episodes are stepped. With 0, they are stepped in the caller's own."""
        return min(self.lanes, self.steps_at_once or self.lanes) if self.lanes else 0

    def overrides(self, method: str) -> bool:
        """Whether the environment has its own version of an optional method, such as `progress`."""
        return getattr(type(self), method) is not getattr(Environment, method)

    @classmethod  # noqa: B027 (most environments need nothing)
    def check_installed(cls, settings: Any) -> None:
        """Raise RatchetError if a program or package that the environment needs is missing."""

    def check_reachable(self) -> None:  # noqa: B027 (most environments need no service)
        """Raise EnvironmentFaultError if a service that the environment needs does not answer."""

    @abstractmethod
    def all_tasks(self, split: Split) -> Sequence[Task]:
        """Return every task of a split, in a stable order. No id may be in two splits."""

    @abstractmethod
    def start(self, task: Task) -> Session: ...

    def expert(self, task: Task) -> Expert | None:
        return None

    def goal_of_task(self, task: Task) -> str:
        with self.start(task) as session:
            return session.goal

    def other_spellings(self, action: str) -> Sequence[str]:
        """Return what an action of a demonstration may be called here, if another release of the game called it so."""
        return ()

    def data_notes(self) -> Sequence[str]:
        """Return sentences that tell the user what became of the data."""
        return ()

    def hints(self, task: Task) -> tuple[str, ...]:
        """Return advice for a training task, worded like a skill's `brief`. The pocket base learns from it to read."""
        return ()

    def skill_types(self, task: Task) -> tuple[str, ...]:
        """Return the names, besides the task's own type, under which skill banks file the skills for it."""
        return ()

    def progress(self, task: Task, goal: str, observations: Sequence[Observation]) -> Sequence[float]:
        """Return how far the episode had come at each observation, on any scale. Only the embedded judge sees it."""
        return [observation.score for observation in observations]

    def reward(self, final: Observation) -> float:
        return WIN_REWARD * final.success

    def subset(self, task: Task) -> str | None:
        """Name the task's part of its split, if that part is reported on its own, like ALFWorld's unseen rooms."""
        return None

    def reportable(self, action: str) -> str:
        """Return an action, or any other text of an episode, in the form in which results may store it."""
        return action

    def code_version(self) -> str:
        """Return a text that changes whenever the environment's behaviour may have, which outdates its results."""
        module = type(self).__module__
        # Ratchet's own code is part of every key already.
        return "" if is_ratchet_module(module) else source_digest(module)

    def forget(self) -> None:  # noqa: B027 (most environments remember nothing)
        """Drop any remembered observations, so that the next episodes are really played."""

    def close(self) -> None:  # noqa: B027 (most environments hold nothing)
        """Stop any process that the environment started."""

    def tasks(self, split: Split) -> list[Task]:
        """Return the tasks in use. Their order ignores the run's seed, so all runs are measured on the same sample."""
        limit = self.settings.train_tasks if split == "train" else self.settings.evaluation_tasks
        if split not in self._tasks_in_use:
            self._tasks_in_use[split] = shuffled(self.all_tasks(split), "tasks", split)[:limit]
        return list(self._tasks_in_use[split])

    @cached_property
    def _tasks_in_use(self) -> dict[Split, list[Task]]:
        return {}

    def find_task(self, task_id: str) -> Task:
        for split in SPLITS:
            for task in self.all_tasks(split):
                if task.id == task_id:
                    return task
        examples = [task.id for split in SPLITS for task in self.all_tasks(split)[:1]]
        raise RatchetError(f"There is no task {task_id!r}. Ids look like {' or '.join(map(repr, examples[:2]))}.")
