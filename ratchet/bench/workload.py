"""The games, models and sizes that both sides of a benchmark get."""

from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

from ratchet.common.errors import RatchetError
from ratchet.config.model import POCKET, ModelSettings, PocketSettings
from ratchet.envs.alfworld.env import Alfworld, AlfworldSettings
from ratchet.envs.base import Environment, Task
from ratchet.envs.data import DataFolder
from ratchet.prompts.settings import PromptSettings
from ratchet.skills.bank import GENERAL, RetrievalSettings
from ratchet.skills.seeding import shipped_skills
from ratchet.training import demonstrations
from ratchet.training.demonstrations import Demonstration

POCKET_PROMPT = PromptSettings(context="transcript", actions="free", wording="brief", max_reply_tokens=48)


@dataclass(frozen=True)
class Size:
    games: int = 8
    science_tasks: int = 10
    science_steps: int = 20
    base_episodes: int = 600
    tasks: int = 4
    group_size: int = 4
    turns: int = 15
    iterations: int = 3
    full_model: str = "EleutherAI/pythia-14m"
    lora_model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    lora_tasks: int = 1
    """Number of games in an iteration of the LoRA model, which costs ten times as much for each token."""
    lora_turns: int = 8
    update_rows: int = 8


SMOKE = Size(1, 1, 3, 8, 1, 2, 2, 1, POCKET, POCKET, 1, 2, 2)


@dataclass
class Workload:
    data: DataFolder
    """The folder of ALFWorld's data."""
    scratch: Path
    size: Size

    def alfworld(self, **settings: object) -> Alfworld:
        return Alfworld(AlfworldSettings.model_validate(settings), self.data)

    def source_of(self, model: str) -> Path | str:
        return self.pocket_folder if model == POCKET else model

    @cached_property
    def pocket_folder(self) -> Path:
        """The folder of a pocket model that has imitated the expert, so that most of its replies are actions."""
        from ratchet.models.pocket.pretraining import build_base, lessons

        env, count = self.alfworld(max_turns=30), self.size.base_episodes
        course = lessons("alfworld", env, [one for _, one in expert_episodes(env, count)], count, seed=0)
        settings = ModelSettings(device="cpu", pocket=PocketSettings(batch_episodes=2, learning_rate=2e-3))
        build_base([course], settings, POCKET_PROMPT, seed=0).save(self.scratch / POCKET)
        return self.scratch / POCKET


def expert_episodes(env: Environment, count: int) -> list[tuple[Task, Demonstration]]:
    """Return the first `count` training tasks that the expert wins, each with its demonstration."""
    recorded = ((task, demonstrations.record(env, task)) for task in env.tasks("train"))
    if won := list(islice(((task, one) for task, one in recorded if one), count)):
        return won
    raise RatchetError(f"There is no training game in {env.data.path} that the expert wins.")


def seed_skills(env: Environment, task: Task) -> tuple[str, ...]:
    """The general skills of ALFWorld's seed bank and those of the task's type, as many as retrieval would show."""
    skills, types = shipped_skills("alfworld"), {task.type, *env.skill_types(task)}
    typed = [skill for skill in skills if skill.type in types][: RetrievalSettings().top_k]
    return tuple(skill.line(brief=False) for skill in [*(one for one in skills if one.type == GENERAL), *typed])
