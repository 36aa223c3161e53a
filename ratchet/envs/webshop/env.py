from collections.abc import Sequence
from functools import cached_property, lru_cache, partial
from sys import intern
from typing import Literal

from pydantic import PositiveInt

from ratchet.common.seeds import derive_seed
from ratchet.envs.base import SPLITS, Environment, EnvSettings, Observation, Session, Split, Task
from ratchet.envs.data import DataFolder
from ratchet.envs.webshop.expert import WebshopExpert
from ratchet.envs.webshop.pages import PageStyle
from ratchet.envs.webshop.progress import progress_of
from ratchet.envs.webshop.session import WebshopSession
from ratchet.envs.webshop.shop import GoalSet, Shop, build_shop
from ratchet.envs.webshop.wording import BriefWebshopWording, FullWebshopWording

SKILL_TYPES = {
    "fashion": ("apparel", "footwear", "accessories"),
    "garden": ("home_decor",),
    "beauty": ("beauty_health",),
    "electronics": (),
}


class WebshopSettings(EnvSettings):
    max_turns: PositiveInt = 15
    goals: GoalSet = "synthetic"
    """Which shopping goals to use: the `synthetic` ones, or the `human` ones of items_human_ins.json."""
    split: Literal["official", "product"] = "official"
    """How goals are split: `official` cuts the shuffled goals at 500 and 1,500, `product` keeps a product in one."""
    pages: PageStyle = "text"
    """Which of the original WebShop's two text formats the pages are shown in."""


def open_shop(data: DataFolder) -> Shop:
    return Shop(data.derived("shop", build_shop, code=("envs/webshop", "envs/bm25.py")))


class Webshop(Environment):
    Settings = WebshopSettings
    settings: WebshopSettings
    rules = (
        "You are shopping in an online store. Use search[words] to find products and click[label] to press a button. "
        "Open a product, pick the options that the task asks for, and click Buy Now."
    )
    full_wording = FullWebshopWording()
    brief_wording = BriefWebshopWording()

    def __init__(self, settings: WebshopSettings, data: DataFolder) -> None:
        super().__init__(settings, data)
        self.shop = open_shop(data)
        self._fits = lru_cache(maxsize=4096)(lambda task, asin: self.expert(task).fits(asin))

    def all_tasks(self, split: Split) -> Sequence[Task]:
        return self._tasks[split]

    @cached_property
    def _tasks(self) -> dict[Split, list[Task]]:
        tasks: dict[Split, list[Task]] = {split: [] for split in SPLITS}
        for number, asin, category in self.shop.goal_summaries(self.settings.goals):
            tasks[self._split_of(number, asin)].append(Task(str(number), intern(category)))
        return tasks

    def _split_of(self, number: int, asin: str) -> Split:
        if self.settings.split == "official":
            return "test" if number < 500 else "validation" if number < 1500 else "train"
        share = derive_seed("webshop split", asin) % 100
        return "test" if share < 10 else "validation" if share < 25 else "train"

    def start(self, task: Task) -> Session:
        return WebshopSession(self.shop, self.shop.goal(self.settings.goals, int(task.id)), self.settings.pages)

    def expert(self, task: Task) -> WebshopExpert:
        return WebshopExpert(self.shop, self.shop.goal(self.settings.goals, int(task.id)))

    def progress(self, task: Task, goal: str, observations: Sequence[Observation]) -> Sequence[float]:
        wanted = self.shop.goal(self.settings.goals, int(task.id))
        return list(progress_of(self.shop, wanted, partial(self._fits, task), observations))

    def skill_types(self, task: Task) -> tuple[str, ...]:
        return SKILL_TYPES.get(task.type, ("other",))

    def close(self) -> None:
        self.shop.close()
