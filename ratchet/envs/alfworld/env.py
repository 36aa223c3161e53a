from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Literal

from pydantic import PositiveInt, field_validator

from ratchet.envs.alfworld.dialects import other_spellings
from ratchet.envs.alfworld.engine import AlfworldSession
from ratchet.envs.alfworld.expert import APPLIANCES, AlfworldExpert, Whereabouts, read_errand
from ratchet.envs.alfworld.game import GAME_FILE, Game, UnknownRulesError, load_game
from ratchet.envs.alfworld.official import OfficialEngines, OfficialSession, require_official_engine
from ratchet.envs.alfworld.progress import progress_of
from ratchet.envs.alfworld.wording import BriefAlfworldWording
from ratchet.envs.base import Environment, EnvSettings, Expert, Observation, Session, Split, Task
from ratchet.envs.data import DataFolder
from ratchet.envs.shared_process import STEPS_PER_PROCESS

GAMES_FOLDER = "json_2.1.1"
FOLDERS: dict[Split, tuple[str, ...]] = {
    "train": ("train",),
    "validation": ("valid_train",),
    "test": ("valid_seen", "valid_unseen"),
}
SKILL_TYPES = {
    "pick_and_place_simple": ("pick_and_place",),
    "pick_two_obj_and_place": ("pick_and_place", "pick_two"),
    "look_at_obj_in_light": ("examine",),
    **{f"pick_{treatment}_then_place_in_recep": (treatment,) for treatment in APPLIANCES},
}
# This many games are enough for the expert to learn where things usually lie.
SURVEYED_GAMES = 600


def games_root(folder: Path) -> Path:
    """Find the folder of splits. Users may name that folder, the download that holds it, or the folder above."""
    return next((root for root in (folder / GAMES_FOLDER, folder / "alfworld" / GAMES_FOLDER) if root.is_dir()), folder)


class AlfworldSettings(EnvSettings):
    resource_keys = ("simulators",)

    max_turns: PositiveInt = 50
    engine: Literal["fast", "official"] = "fast"
    """Which engine plays the games: Ratchet's `fast` one, or the `official` one, which needs the `alfworld` extra."""
    simulators: PositiveInt = 2
    """Number of processes for the official engine. Each holds 16 episodes, and steps one at a time."""
    task_types: tuple[str, ...] = ()
    """The types of task to use, such as `look_at_obj_in_light`. With none, all are used."""

    @field_validator("task_types")
    @classmethod
    def _are_known(cls, types: tuple[str, ...]) -> tuple[str, ...]:
        if unknown := [one for one in types if one not in SKILL_TYPES]:
            raise ValueError(f"{unknown[0]!r} is not one of {', '.join(SKILL_TYPES)}")
        return types


class Alfworld(Environment):
    Settings = AlfworldSettings
    rules = (
        "You are a household robot in a room that is described in text. You carry one thing at a time, and can "
        "only reach what is at the place where you stand. Closed furniture must be opened to see inside."
    )
    brief_wording = BriefAlfworldWording()

    def __init__(self, settings: AlfworldSettings, data: DataFolder) -> None:
        super().__init__(settings, data)
        self._games, self._task_types = games_root(data.path), settings.task_types
        self._load = lru_cache(maxsize=256)(load_game)
        self._official = None
        if settings.engine == "official":
            self._official = OfficialEngines(settings.simulators, settings.call_seconds)
            self.lanes, self.steps_at_once = self._official.seat_count, settings.simulators * STEPS_PER_PROCESS

    @classmethod
    def check_installed(cls, settings: AlfworldSettings) -> None:
        if settings.engine == "official":
            require_official_engine()

    def all_tasks(self, split: Split) -> Sequence[Task]:
        return [task for task in self._tasks[split] if task.type in (self._task_types or (task.type,))]

    @cached_property
    def _tasks(self) -> dict[Split, list[Task]]:
        return {
            split: [
                Task(path.parent.relative_to(self._games).as_posix(), path.parent.parent.name.partition("-")[0])
                for name in names
                for path in sorted((self._games / name).glob(f"*/*/{GAME_FILE}"))
            ]
            for split, names in FOLDERS.items()
        }

    def find_task(self, task_id: str) -> Task:
        path = Path(task_id)
        if path.suffix == ".tw-pddl":
            return Task(str(path.absolute()), "file")
        return super().find_task(task_id)

    def game_file(self, task: Task) -> Path:
        return Path(task.id) if task.type == "file" else self._games / task.id / GAME_FILE

    def start(self, task: Task) -> Session:
        if self._official:
            return OfficialSession(self._official, self.game_file(task))
        return AlfworldSession(self._load(self.game_file(task)))

    def other_spellings(self, action: str) -> Sequence[str]:
        return other_spellings(action)

    def subset(self, task: Task) -> str | None:
        return {"valid_seen": "seen", "valid_unseen": "unseen"}.get(task.id.partition("/")[0])

    @cached_property
    def _whereabouts(self) -> Whereabouts:
        return Whereabouts(self._readable_games(self.tasks("train")[:SURVEYED_GAMES]))

    def _readable_games(self, tasks: Sequence[Task]) -> Iterator[Game]:
        for task in tasks:
            with suppress(UnknownRulesError):
                yield self._load(self.game_file(task))

    def expert(self, task: Task) -> Expert:
        return AlfworldExpert(self._whereabouts)

    def hints(self, task: Task) -> tuple[str, ...]:
        errand = next((read_errand(game.sentence) for game in self._readable_games([task])), None)
        return (f"try {' '.join(self._whereabouts.usual_places(errand.thing)[:3])}",) if errand else ()

    def progress(self, task: Task, goal: str, observations: Sequence[Observation]) -> Sequence[float]:
        errand = read_errand(goal)
        return list(progress_of(errand, observations)) if errand else super().progress(task, goal, observations)

    def skill_types(self, task: Task) -> tuple[str, ...]:
        return SKILL_TYPES.get(task.type, ())

    def close(self) -> None:
        if self._official:
            self._official.close()
