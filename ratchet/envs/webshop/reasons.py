"""The reasons that WebShop's expert gives for its actions.

The expert knows which product earns the reward, and the policy does not. These functions are given only the
instruction and the page, so a reason cannot rest on anything that the prompt lacks.
"""

import re

from ratchet.envs.webshop.pages import Listing, Page
from ratchet.envs.webshop.wording import queries

MAX_SHARED_WORDS = 4
_WORD = re.compile(r"[a-z][a-z']{2,}")
_FILLERS = frozenset({"and", "are", "for", "from", "that", "the", "this", "with"})


def for_search(instruction: str, query: str) -> str:
    searches = queries(instruction)
    if query == searches["subject"]:
        scope = "just that"
    else:
        scope = "that with all its details" if query == searches["all"] else "that with its details, but no options"
    return f'The task asks for "{searches["subject"]}". I search for {scope}.'


def for_opening(instruction: str, item: Listing) -> str:
    wanted = {word.removesuffix("s") for word in _WORD.findall(queries(instruction)["product"])}
    in_title = dict.fromkeys(word for word in _WORD.findall(item.title.lower()) if word not in _FILLERS)
    if shared := [word for word in in_title if word.removesuffix("s") in wanted][:MAX_SHARED_WORDS]:
        return f"{item.asin} shares words with the task: {', '.join(shared)}.{_on_price(instruction, item)}"
    return f"{item.asin} may fit, though its title does not say so.{_on_price(instruction, item)}"


def for_next_page(page: Page) -> str:
    """A list of titles cannot show that no product fits, so the reason does not say so."""
    shown = f"Page {page.number} shows {len(page.results)} of {page.total} results."
    return f"{shown} I look at page {page.number + 1} before I choose."


def for_new_search(page: Page) -> str:
    return f"I leave page {page.number} of these results, and search again with the task's words."


def for_option(instruction: str, name: str, value: str) -> str:
    wanted = _named_options(instruction).get(name)
    if wanted == value:
        return f"The task asks for {name} {value}, which is not selected yet."
    if wanted:
        return f"The task asks for {name} {wanted}, and I take {value} for it."
    if re.search(rf"(?<!\S){re.escape(value)}(?![^\s,])", queries(instruction)["all"]):
        return f"The task mentions {value}, which is not selected yet."
    return f"This product comes in {name} {value}, which is not selected yet."


def for_buying(instruction: str, item: Listing, page: Page) -> str:
    selected = " and ".join(f"{name} {value}" for name, value in page.chosen.items())
    if selected:
        return f"I have selected {selected}.{_on_price(instruction, item)}"
    return f"{'I leave its options unselected' if page.options else 'It has no options'}.{_on_price(instruction, item)}"


def for_going_back(instruction: str, page: Page) -> str:
    if page.kind != "item" or page.item is None:
        return "Nothing can be bought from this page. I go back to the product."
    offered = {value for values in page.options.values() for value in values}
    for name, value in _named_options(instruction).items():
        if value not in offered:
            return f"The task asks for {name} {value}, which is not on offer. I go back to the results."
    return f"I am not sure of this product.{_on_price(instruction, page.item)} I go back to the results."


def _named_options(instruction: str) -> dict[str, str]:
    """A synthetic instruction lists its options as `with color: red, and size: small`."""
    searches = queries(instruction)
    listed = searches["all"].removeprefix(searches["product"]).removeprefix(" with ")
    return {name: value for name, _, value in (wish.partition(": ") for wish in listed.split(", and ")) if value}


def _on_price(instruction: str, item: Listing) -> str:
    """Return a sentence on the price with a space before it, or nothing if the task sets no budget."""
    budget = re.search(r"price lower than ([\d.]+) dollars", instruction)
    if budget is None:
        return ""
    within = [float(price.removeprefix("$")) <= float(budget[1]) for price in item.price_tag.split(" to ")]
    verdict = "is within" if all(within) else "may be within" if any(within) else "is over"
    return f" At {item.price_tag} it {verdict} the budget."
