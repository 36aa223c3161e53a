"""Words WebShop's pages, and offers ready-made searches to a policy that cannot write a query of its own."""

import re

from ratchet.envs.base import Observation, Wording
from ratchet.envs.webshop import pages
from ratchet.envs.webshop.pages import Page

TITLE_WORDS = 3
_BUTTONS = {pages.BACK: "search again", pages.PREVIOUS: "back", pages.NEXT: "next", pages.BUY: "buy"}
_LABELS = {f"click[{button.lower()}]": label for button, label in _BUTTONS.items()}


def queries(instruction: str) -> dict[str, str]:
    """Searches that follow from the instruction alone: all its wishes, those without the options, and its subject."""
    wishes = re.sub(r"^find me |, and price lower than .*", "", instruction.lower())
    product = re.sub(r" with (?:(?! with )[^:])+: .*", "", wishes)
    return {"all": wishes, "product": product, "subject": product.partition(" with ")[0]}


class FullWebshopWording(Wording):
    def choices(self, goal: str, observation: Observation) -> dict[str, str]:
        if observation.view.kind == "start":
            return {f"search[{query}]": f"search[{query}]" for query in queries(goal).values()}
        return super().choices(goal, observation)


class BriefWebshopWording(Wording):
    def goal(self, goal: str) -> str:
        wishes = queries(goal)
        options = wishes["all"].removeprefix(wishes["product"]).replace(": ", " ").replace(", and ", " , ")
        budget = re.search(r"price lower than (\d+)", goal)
        return (f"under {budget[1]} " if budget else "") + wishes["product"] + options.replace(" with ", " : ", 1)

    def text(self, observation: Observation) -> str:
        page: Page = observation.view
        if page.kind == "results":
            titles = (" ".join(result.title.lower().split()[:TITLE_WORDS]) for result in page.results)
            return " ".join(f"{number} {title}" for number, title in enumerate(titles, start=1)) or "nothing"
        if page.kind == "item":
            return " , ".join(name for name in page.options if name not in page.chosen) or "ready"
        return " ".join(" ".join(page.paragraphs).lower().split()[:12]) or page.kind

    def choices(self, goal: str, observation: Observation) -> dict[str, str]:
        page: Page = observation.view
        if page.kind == "start":
            return {f"search {name}": f"search[{query}]" for name, query in queries(goal).items()}
        labels = dict(_LABELS)
        labels |= {f"click[{result.asin.lower()}]": f"item {n}" for n, result in enumerate(page.results, start=1)}
        labels |= {f"click[{value}]": f"{name} {value}" for name, values in page.options.items() for value in values}
        return {labels.get(action) or action[len("click[") : -1]: action for action in observation.actions}
