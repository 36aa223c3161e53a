"""What each page shows, and its text. The words are WebShop's own, since results must compare with it."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from ratchet.envs.webshop.catalogue import Product

PageStyle = Literal["text", "text_rich"]
BACK, PREVIOUS, NEXT, BUY = "Back to Search", "< Prev", "Next >", "Buy Now"
SUB_PAGES = ("Description", "Features", "Reviews")
RESULTS_PER_PAGE = 10
_RECEIPT = [
    "Thank you for shopping with us!",
    "Your code: ",
    "None",
    " (Paste it in your MTurk interface.)",
    "Purchased",
    "asin",
    "{asin}",
    "options",
    "{options}",
    "attrs",
    "None",
    "category",
    "None",
    "query",
    "None",
    "product category",
    "None",
    "Target",
    "asin",
    "options",
    "attrs",
    "price upper",
    "instuction text",
    "category",
    "product category",
    "query",
    "Goal ",
    "None",
    "Reward",
    "Your score (min 0.0, max 1.0)",
    "{reward}",
    "Reward Details ",
    "None",
]


@dataclass(frozen=True, slots=True)
class Listing:
    asin: str
    title: str
    price_tag: str


@dataclass(frozen=True, slots=True)
class Page:
    """What is on the screen, with what the player did to get there."""

    kind: Literal["start", "results", "item", "sub-page", "receipt"] = "start"
    query: str = ""
    number: int = 1
    total: int = 0
    results: tuple[Listing, ...] = ()
    item: Listing | None = None
    options: Mapping[str, list[str]] = field(default_factory=dict)
    chosen: Mapping[str, str] = field(default_factory=dict)
    paragraphs: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Piece:
    text: str
    role: Literal["text", "button", "link", "option"] = "text"


def listing(product: Product) -> Listing:
    return Listing(product.asin, product.title, product.price_tag)


def receipt(asin: str, chosen: Mapping[str, str], reward: float) -> tuple[str, ...]:
    options = json.dumps(chosen, sort_keys=True)
    return tuple(line.format(asin=asin, options=options, reward=reward) for line in _RECEIPT)


def _pieces(page: Page, instruction: str) -> Iterator[Piece]:
    if page.kind == "start":
        yield from (Piece("WebShop"), Piece("Instruction: "), Piece(instruction), Piece("Search", "button"))
    elif page.kind != "receipt":
        yield from (Piece("Instruction:"), Piece(instruction), Piece(BACK, "button"))
    if page.kind == "results":
        yield Piece(f"Page {page.number} (Total results: {page.total})")
        yield from (Piece(label, "button") for label in ((PREVIOUS, NEXT) if page.number > 1 else (NEXT,)))
        for result in page.results:
            yield from (Piece(result.asin, "link"), Piece(result.title), Piece(result.price_tag))
    elif page.item:
        yield Piece(PREVIOUS, "button")
    if page.kind == "item" and page.item:
        for name, values in page.options.items():
            yield from (Piece(name), *(Piece(value, "option") for value in values))
        yield from (Piece(page.item.title), Piece(f"Price: {page.item.price_tag}"), Piece("Rating: N.A."))
        yield from (Piece(label, "button") for label in (*SUB_PAGES, BUY))
    yield from map(Piece, page.paragraphs)


def render(page: Page, instruction: str, style: PageStyle, visited: set[str]) -> tuple[str, list[str]]:
    """The page's text, and what can be clicked on it."""
    pieces = [piece for piece in _pieces(page, instruction) if piece.text]
    clickables = [piece.text.lower() for role in ("button", "link", "option") for piece in pieces if piece.role == role]
    if style == "text":
        text = " [SEP] ".join(piece.text.strip() for piece in pieces)
    else:
        text = _rich_text(pieces, set(page.chosen.values()), visited)
    return text, list(dict.fromkeys(clickables))


def _rich_text(pieces: list[Piece], chosen: set[str], visited: set[str]) -> str:
    text = ""
    for piece in pieces:
        clicked = piece.text in {"option": chosen, "link": visited}.get(piece.role, ())
        tag = "clicked button" if clicked else "button"
        indent = {"option": "  ", "link": "\n"}.get(piece.role, "")
        text += f"{piece.text}\n" if piece.role == "text" else f"{indent}[{tag}] {piece.text} [{tag}_]\n"
        if clicked and piece.role == "option":
            text = f"You have clicked {piece.text}.\n{text}"
    return text
