"""How far a shopper has come: a fitting product is listed, it is open, and so many of its options are right."""

from collections.abc import Callable, Iterator, Sequence

from ratchet.envs.base import Observation
from ratchet.envs.webshop.goals import ShoppingGoal
from ratchet.envs.webshop.pages import Page
from ratchet.envs.webshop.reward import purchase_reward
from ratchet.envs.webshop.shop import Shop


def progress_of(
    shop: Shop, goal: ShoppingGoal, fits: Callable[[str], bool], observations: Sequence[Observation]
) -> Iterator[float]:
    listed = False
    for observation in observations:
        page: Page = observation.view
        if page.kind in ("start", "results"):
            listed = any(fits(result.asin) for result in page.results)
        if page.item and fits(page.item.asin):
            yield 2 + purchase_reward(goal, shop.product(goal.asin), shop.product(page.item.asin), page.chosen.values())
        else:
            yield float(listed)
