from collections.abc import Sequence
from functools import cache, cached_property, partial
from importlib.metadata import version
from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveInt, field_validator

from ratchet.common.errors import RatchetError
from ratchet.envs.base import WIN_REWARD, Environment, EnvSettings, Expert, Observation, Session, Split, Task
from ratchet.envs.data import DataFolder
from ratchet.envs.scienceworld.expert import FindExpert, ProcedureExpert
from ratchet.envs.scienceworld.procedures import procedure_for
from ratchet.envs.scienceworld.session import Memo, ScienceworldSession
from ratchet.envs.scienceworld.simulator import Simulator, find_java, package_folder
from ratchet.envs.scienceworld.wording import BriefScienceworldWording, FullScienceworldWording
from ratchet.envs.scienceworld.world import Variation
from ratchet.envs.scienceworld.worlds import Worlds
from ratchet.envs.shared_process import STEPS_PER_PROCESS
from ratchet.storage.files import read_json

SIMPLIFICATION = "easy"
MEGABYTES_PER_EPISODE = 4
"""A world takes about a tenth of this, and the rest of the heap is room for the garbage of loads and steps."""
TOPICS = {
    "change-of-state": ("boil", "melt", "freeze", "change-the-state"),
    "measurement": ("use-thermometer", "measure-melting-point"),
    "electricity": ("power-component", "test-conductivity"),
}
"""Types of skill that serve several tasks, with the beginnings of those tasks' names."""


@cache
def task_names() -> tuple[str, ...]:
    return tuple(task["task_name"] for task in read_json(package_folder() / "tasks.json"))


class ScienceworldSettings(EnvSettings):
    resource_keys = ("simulators", "heap_megabytes")

    max_turns: PositiveInt = 50
    invalid_penalty: NonNegativeFloat = 0.5
    tasks: Literal["all"] | tuple[str, ...] = "all"
    """Names of the ScienceWorld tasks to use, or `all` for all 30."""
    simulators: PositiveInt = 2
    """Number of JVMs. Each holds many episodes and steps one at a time, so more of them help where there are cores."""
    heap_megabytes: int = Field(default=512, ge=256)
    """Size of each JVM's heap, in megabytes. A JVM holds one episode for every 4."""

    @field_validator("tasks")
    @classmethod
    def _known(cls, tasks: str | tuple[str, ...]) -> str | tuple[str, ...]:
        if tasks != "all" and (unknown := set(tasks) - set(task_names())):
            raise ValueError(f"there is no task {min(unknown)!r}; the tasks are {', '.join(task_names())}")
        return tasks


class Scienceworld(Environment):
    Settings = ScienceworldSettings
    settings: ScienceworldSettings
    rules = (
        "You are doing a science task in a house with ten rooms, and can teleport between them. Use `focus on` only "
        "for the thing that the task asks about: focusing on anything else ends the episode."
    )
    full_wording = FullScienceworldWording()
    brief_wording = BriefScienceworldWording()

    def __init__(self, settings: ScienceworldSettings, data: DataFolder) -> None:
        super().__init__(settings, data)
        self._names = task_names() if settings.tasks == "all" else tuple(dict.fromkeys(settings.tasks))
        self.lanes = settings.simulators * (settings.heap_megabytes // MEGABYTES_PER_EPISODE)
        self.steps_at_once = settings.simulators * STEPS_PER_PROCESS
        self.free_actions = not all(name.startswith("find-") for name in self._names)
        start_simulator = partial(Simulator, settings.heap_megabytes, settings.call_seconds)
        self._worlds = Worlds(settings.simulators, self.lanes, start_simulator)
        self._memo: Memo = {}

    @classmethod
    def check_installed(cls, settings: ScienceworldSettings) -> None:
        package_folder()
        find_java()

    def all_tasks(self, split: Split) -> Sequence[Task]:
        return self._tasks[split]

    @cached_property
    def _tasks(self) -> dict[Split, list[Task]]:
        tasks: dict[Split, list[Task]] = {"train": [], "validation": [], "test": []}
        with self._worlds.simulator() as simulator:
            api = simulator.api
            for name in self._names:
                Variation(name, 0, SIMPLIFICATION).load(simulator)
                numbers = (api.getVariationsTrain(), api.getVariationsDev(), api.getVariationsTest())
                for split, variations in zip(tasks, numbers, strict=True):
                    tasks[split] += [Task(f"{name}:{number}", name) for number in variations]
        return tasks

    def find_task(self, task_id: str) -> Task:
        name, _, number = task_id.partition(":")
        if name not in task_names() or not number.isdecimal():
            raise RatchetError(f"{task_id!r} is not NAME:VARIATION with one of these names: {', '.join(task_names())}.")
        with self._worlds.simulator() as simulator:
            count = simulator.api.getTaskMaxVariations(name)
        if int(number) >= count:
            raise RatchetError(f"The variations of {name} are 0 to {count - 1}, not {number}.")
        return Task(task_id, name)

    def start(self, task: Task) -> Session:
        return ScienceworldSession(_variation(task), self._worlds, self._memo)

    def expert(self, task: Task) -> Expert:
        return FindExpert() if task.type.startswith("find-") else ProcedureExpert(procedure_for(task.type))

    def skill_types(self, task: Task) -> tuple[str, ...]:
        return tuple(topic for topic, beginnings in TOPICS.items() if task.type.startswith(beginnings))

    def reward(self, final: Observation) -> float:
        return final.score + WIN_REWARD * final.success

    def code_version(self) -> str:
        return version("scienceworld")

    def forget(self) -> None:
        self._memo.clear()

    def close(self) -> None:
        self._worlds.close()


def _variation(task: Task) -> Variation:
    return Variation(task.type, int(task.id.rpartition(":")[2]), SIMPLIFICATION)
