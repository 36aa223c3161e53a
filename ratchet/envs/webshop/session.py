import re
from dataclasses import replace

from ratchet.envs.base import Observation, Session
from ratchet.envs.webshop import pages
from ratchet.envs.webshop.goals import ShoppingGoal
from ratchet.envs.webshop.pages import RESULTS_PER_PAGE, Page, PageStyle
from ratchet.envs.webshop.reward import purchase_reward
from ratchet.envs.webshop.shop import Shop

SEARCH_TEMPLATE = "search[<query>]"


class WebshopSession(Session):
    def __init__(self, shop: Shop, goal: ShoppingGoal, style: PageStyle) -> None:
        self._shop, self._goal, self._style = shop, goal, style
        self._visited: set[str] = set()
        self.goal = goal.instruction_text
        self._show(Page())

    def step(self, action: str) -> Observation:
        parsed = re.match(r"(.+)\[(.+)\]", action)
        if parsed and not self.observation.done:
            verb, argument = parsed[1], parsed[2].lower()
            if verb == "search":
                self._show(self._results(argument, 1))
            elif verb == "click" and f"click[{argument}]" in self.observation.actions:
                self._click(argument, self.observation.view)
        return self.observation

    def _click(self, label: str, page: Page) -> None:
        if label == pages.BACK.lower():
            self._visited.clear()
            self._show(Page())
        elif page.item is None:
            turn = {pages.NEXT.lower(): 1, pages.PREVIOUS.lower(): -1}.get(label)
            self._show(self._results(page.query, page.number + turn) if turn else self._item(page, label))
        elif label == pages.PREVIOUS.lower():
            going_back = page.kind == "item"
            self._show(
                self._results(page.query, page.number) if going_back else replace(page, kind="item", paragraphs=())
            )
        elif label == pages.BUY.lower():
            self._buy(page.item.asin, page)
        elif label.title() in pages.SUB_PAGES:
            product = self._shop.product(page.item.asin)
            paragraphs = {"description": [product.description], "features": product.bullets}.get(label, [])
            if label == "features":
                paragraphs = [f" {bullet}" for bullet in paragraphs]
            self._show(replace(page, kind="sub-page", paragraphs=tuple(filter(str.strip, paragraphs))))
        else:
            # Where two options offer the same value, the original gives it to the last.
            name = [name for name, values in page.options.items() if label in values][-1]
            self._show(replace(page, chosen={**page.chosen, name: label}))

    def _results(self, query: str, number: int) -> Page:
        found = self._shop.search(query)
        shown = found[(number - 1) * RESULTS_PER_PAGE : number * RESULTS_PER_PAGE]
        results = tuple(pages.listing(self._shop.product(asin)) for asin in shown)
        return Page("results", query, number, len(found), results)

    def _item(self, page: Page, label: str) -> Page:
        item = next(result for result in page.results if result.asin.lower() == label)
        self._visited.add(item.asin)
        return Page("item", page.query, page.number, item=item, options=self._shop.product(item.asin).options)

    def _buy(self, asin: str, page: Page) -> None:
        wanted, bought = self._shop.product(self._goal.asin), self._shop.product(asin)
        score = purchase_reward(self._goal, wanted, bought, page.chosen.values())
        self._show(Page("receipt", paragraphs=pages.receipt(asin, page.chosen, score)), score)

    def _show(self, page: Page, score: float = 0.0) -> None:
        text, clickables = pages.render(page, self.goal, self._style, self._visited)
        actions = (SEARCH_TEMPLATE,) if page.kind == "start" else tuple(f"click[{label}]" for label in clickables)
        self.observation = Observation(text, actions, score, page.kind == "receipt", score == 1, view=page)
