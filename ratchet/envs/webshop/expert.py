"""An expert that searches with the instruction's own words, and opens the first result that earns the full reward."""

from dataclasses import dataclass
from functools import cached_property

from ratchet.envs.base import Advice, Expert, History, Observation
from ratchet.envs.webshop import reasons
from ratchet.envs.webshop.catalogue import Product
from ratchet.envs.webshop.goals import ShoppingGoal
from ratchet.envs.webshop.pages import RESULTS_PER_PAGE, Page
from ratchet.envs.webshop.reward import option_matches, purchase_reward, wishes
from ratchet.envs.webshop.shop import MAX_RESULTS, Shop
from ratchet.envs.webshop.wording import queries


@dataclass(frozen=True)
class _Plan:
    query: str
    page: int
    asin: str
    options: dict[str, str]


class WebshopExpert(Expert):
    def __init__(self, shop: Shop, goal: ShoppingGoal) -> None:
        self._shop, self._goal = shop, goal

    def advise(self, goal: str, history: History, observation: Observation) -> Advice | None:
        plan = self._plan
        page: Page = observation.view
        if plan is None:
            return None
        if page.kind == "start":
            return Advice(f"search[{plan.query}]", reasons.for_search(goal, plan.query))
        if page.kind == "item" and page.item and page.item.asin == plan.asin:
            for name, value in plan.options.items():
                if page.chosen.get(name) != value:
                    return Advice(f"click[{value}]", reasons.for_option(goal, name, value))
            return Advice("click[buy now]", reasons.for_buying(goal, page.item, page))
        if page.kind != "results":
            return Advice("click[< prev]", reasons.for_going_back(goal, page))
        if listed := next((result for result in page.results if result.asin == plan.asin), None):
            return Advice(f"click[{plan.asin.lower()}]", reasons.for_opening(goal, listed))
        if page.query == plan.query and page.number < plan.page:
            return Advice("click[next >]", reasons.for_next_page(page))
        return Advice("click[back to search]", reasons.for_new_search(page))

    @cached_property
    def _plan(self) -> _Plan | None:
        for start in range(0, MAX_RESULTS, RESULTS_PER_PAGE):
            for query in queries(self._goal.instruction_text).values():
                for asin in self._shop.search(query)[start : start + RESULTS_PER_PAGE]:
                    if self.fits(asin):
                        return _Plan(
                            query, start // RESULTS_PER_PAGE + 1, asin, self._options(self._shop.product(asin))
                        )
        return None

    def fits(self, asin: str) -> bool:
        """Whether the product earns the full reward, given the right options."""
        wanted, product = self._shop.product(self._goal.asin), self._shop.product(asin)
        return purchase_reward(self._goal, wanted, product, self._options(product).values()) == 1

    def _options(self, product: Product) -> dict[str, str]:
        owners = {value: name for name, values in product.options.items() for value in values}
        chosen: dict[str, str] = {}
        for wish in wishes(self._goal):
            exact = wish if isinstance(wish, str) else wish[1]
            for value in sorted(owners, key=lambda value: value != exact):
                if owners[value] not in chosen and option_matches(wish, value):
                    chosen[owners[value]] = value
                    break
        return chosen
