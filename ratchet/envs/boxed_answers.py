"""Reads the whole number that a reply gives as its answer, as a marker would. No expression is evaluated."""

import re
from collections.abc import Iterator
from itertools import pairwise

_BOX_OR_BRACE = re.compile(r"\\(?:boxed|fbox)\s*\{|\\[\\{}]|[{}]")
_TAGGED = re.compile(r"<answer>((?:(?!<answer>).)*?)</answer>", re.DOTALL)
_ALTERNATIVE = re.compile(r"\s*(?:,|,?\s*(?:or|and))\s*", re.IGNORECASE)
_SPACING = re.compile(r"\\[,;:! ()\[\]$]|\\(?:q?quad|thinspace|left|right)(?![a-z])|\*\*|[~$]")
_STYLE = re.compile(
    r"\\(?:text(?:bf|it|rm|sf|tt|normal|style)?|math(?:bf|it|rm|sf|tt)|[mf]box|boxed|displaystyle|bf|rm|bm|boldsymbol"
    r"|underline|[lL]arge)(?![a-zA-Z])|[{}]"
)
_DEGREES = r"\^\s*(?:\\circ|o|°)|\\(?:circ|degree|textdegree)|[°º]|deg(?:rees?)?"
_MEASURE = (
    r"(?:(?:square|sq\.?|cubic) )?(?:units?|[ckm]m|(?<= )m|(?:centi|kilo)?met(?:er|re)s?|inch(?:es)?|feet|ft|miles?"
    r"|mph|(?:second|minute|hour|day|year|dollar|cent|way|point)s?)(?:\^[23]|[²³])?"
)
_NUMBER = re.compile(rf"(?:\( ?)?\+?(\d{{1,9}})(?:\.0+)? ?(?:{_DEGREES}|{_MEASURE})?[ ).]*", re.IGNORECASE)
_LABEL = re.compile(r"^(?:the )?(?:final )?answer(?: is)?:? ?", re.IGNORECASE)
_SUM = re.compile(r"[\d ()]+(?:(?:[-+*/^×]|\\cdot|\\times)[\d ()]+)+")
# Before an equals sign, these show an inequality or a second answer.
_NO_SINGLE_QUANTITY = re.compile(
    r"[<>!≠≤≥]|\\(?:not|[nlg]eq?|lor|vee|pm)\b|\b(?:or|and|not)\b|[,;](?![^()]*\))|^[\d .]*$|^\d+ [a-z]", re.IGNORECASE
)
_LONGEST_ANSWER = 200


def final_answer(reply: str) -> int | None:
    """The integer in the last \\boxed{} or <answer>, or a reply that is nothing else."""
    marks = _marks(reply)
    number = integer_in(marks[-1][2] if marks else reply)
    # An earlier box may be a step or a mistake, but one that is joined to the last by "or" is a second answer.
    for (start, _, _), (_, end, earlier) in pairwise(reversed(marks)):
        if not _ALTERNATIVE.fullmatch(_plain(reply[end:start])):
            break
        if integer_in(earlier) != number:
            return None
    return number


def marked_answer(reply: str) -> str:
    """The text in the last \\boxed{} or <answer>, or else the whole reply."""
    return marks[-1][2] if (marks := _marks(reply)) else reply


def _marks(reply: str) -> list[tuple[int, int, str]]:
    return sorted([*_boxes(reply), *((tag.start(), tag.end(), tag[1]) for tag in _TAGGED.finditer(reply))])


def integer_in(answer: str) -> int | None:
    """Return the one integer that LaTeX or plain text states. A unit may follow it, and `x =` may come before it."""
    if len(text := _plain(answer)) > _LONGEST_ANSWER:
        return None
    *equals, last = (side.strip() for side in _LABEL.sub("", text).split("="))
    if equals and (_NO_SINGLE_QUANTITY.search(equals[0]) or not all(map(_SUM.fullmatch, equals[1:]))):
        return None
    number = _NUMBER.fullmatch(last)
    return int(number[1]) if number else None


def _plain(latex: str) -> str:
    return " ".join(_STYLE.sub("", _SPACING.sub(" ", latex)).split())


def _boxes(reply: str) -> Iterator[tuple[int, int, str]]:
    """Yield the start, the end and the content of each box that is closed and holds no other."""
    opened: list[re.Match[str]] = []
    latest = -1
    for token in _BOX_OR_BRACE.finditer(reply):
        if token[0] == "}" and opened:
            opening = opened.pop()
            if opening[0] != "{" and opening.start() > latest:
                latest = opening.start()
                yield opening.start(), token.end(), reply[opening.end() : token.start()]
        elif token[0].endswith("{") and token[0] != "\\{":
            opened.append(token)
