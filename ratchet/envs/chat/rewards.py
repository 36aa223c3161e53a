"""The built-in rewards, each of which holds the final reply to a row's answer."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from string import ascii_uppercase
from typing import Any
from unicodedata import normalize

from ratchet.envs.boxed_answers import marked_answer

_DIGITS = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d{1,100})(?:\.\d{1,100})?|\.\d{1,100}"
_NUMBER = re.compile(rf"(?:(?<![\w)])(-)[$€£]?)?(?<![\d.])({_DIGITS})((?:[eE][-+]?\d{{1,3}})?)(?:/([1-9]\d{{0,99}}))?")
_FRACTION = re.compile(r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}")
_SPREADSHEET_ERROR = re.compile(r"#(?:DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!)")
_POWER_OF_A_UNIT = re.compile(r"(?<=[a-z}])\^\{?\d\}?")
_EXPRESSION = re.compile(r"\\(?:sqrt|[dt]?frac|pi|times|cdot)|[√π]|\d\^(?!\{?\\circ)")
# "A" and "I" are words too, and are taken for such where another word follows.
_STATED_CHOICES = [
    re.compile(rf"(?i:{word})(?: is)?[\s:*]*\(?(?![AI] [a-z]{{2}})([A-Z])\b") for word in ("answer", "option|choice")
]
_LEADING_CHOICE = re.compile(r"[\s*(]*(?:([A-Za-z])[\s*).]*$|([A-Z])[*]*[.):]\s)")


@dataclass(frozen=True)
class BuiltInReward:
    right_answers: Callable[[Mapping[str, Any]], list[str]]
    """Gives a row's answers as a right reply would state them, or raises ValueError if they cannot be used."""
    matches: Callable[[str, str, Mapping[str, Any]], bool]
    """Takes a reply, one right answer and the row."""

    def score(self, row: Mapping[str, Any], reply: str) -> float:
        return float(any(self.matches(reply, answer, row) for answer in self.right_answers(row)))


def written_answers(row: Mapping[str, Any]) -> list[str]:
    given = row.get("answer")
    answers = given if isinstance(given, list) else [given]
    answers = [int(one) if isinstance(one, float) and one.is_integer() else one for one in answers]
    return [text for one in answers if isinstance(one, str | int | float) and (text := str(one).strip())]


def _answers(row: Mapping[str, Any]) -> list[str]:
    if not (answers := written_answers(row)):
        raise ValueError(
            f"it has no text or number as its answer, and has the columns {list(row)[:12]}. Name yours, as in "
            "`columns: {answer: solution}`, or give a `reward` of your own"
        )
    if _SPREADSHEET_ERROR.fullmatch(answers[0]):
        raise ValueError(f"its answer is a spreadsheet's error, {answers[0]}")
    return answers


def _plain(text: str) -> str:
    return " ".join(normalize("NFKC", text).casefold().split()).removesuffix(".")


def _is_exact(reply: str, answer: str, row: Mapping[str, Any]) -> bool:
    return _plain(answer) in (_plain(reply), _plain(marked_answer(reply)))


def _is_contained(reply: str, answer: str, row: Mapping[str, Any]) -> bool:
    """The answer 5 is not in 15, -5 or 5.2, nor "cat" in "catalogue". Scripts without spaces have no such edges."""
    before, after = r"(?<![0-9a-zà-ɏͰ-ӿ])(?<!\d[.,])(?!(?<=(?<!\w)-)\d)", r"(?![0-9a-zà-ɏͰ-ӿ]|[.,]\d)"
    return bool(re.search(before + re.escape(_plain(answer)) + after, _plain(reply)))


def _numbers(text: str) -> list[re.Match[str]]:
    """Find the numbers in a text. If its last one is only a part of an expression, such as a root, there are none."""
    plain = re.sub(r"\\[,!]|\\(?=\$)", "", text.replace("−", "-").replace("{,}", ","))
    plain = _POWER_OF_A_UNIT.sub("", _FRACTION.sub(r"\1/\2", plain))
    numbers = list(_NUMBER.finditer(plain))
    last_word = numbers and plain[: numbers[-1].end()].split()[-1] + re.split(r"\s", plain[numbers[-1].end() :])[0]
    return [] if last_word and _EXPRESSION.search(last_word) else numbers


def _value(number: re.Match[str]) -> Fraction:
    sign, digits, exponent, divisor = number.groups("")
    return Fraction(sign + digits.replace(",", "") + exponent) / int(divisor or 1)


def _number_answers(row: Mapping[str, Any]) -> list[str]:
    # GSM8K's answers are worked solutions, with the result after these signs.
    results = [marked_answer(answer.rpartition("####")[2]).strip() for answer in _answers(row)]
    for result in results:
        # Accountants write a negative number as (7) or 7-.
        if len(_numbers(result)) != 1 or re.search(r"^\W*\(|-$", result):
            raise ValueError(f"its answer {result[:60]!r} is not one number, written like 1234.5, 1,234.5 or 3/4")
    return _answers(row)


def _is_number(reply: str, answer: str, row: Mapping[str, Any]) -> bool:
    said, [right] = _numbers(marked_answer(reply)), _numbers(marked_answer(answer.rpartition("####")[2]))
    return bool(said) and abs(_value(said[-1]) - _value(right)) <= abs(_value(right)) * _tolerance(right)


def _tolerance(right: re.Match[str]) -> Fraction:
    """A fraction may be answered in decimals, and a float in a file is seldom exact. A whole number must be met."""
    return Fraction(0) if _value(right).denominator == 1 else Fraction(1, 10**6)


def choices_of(row: Mapping[str, Any]) -> Sequence[str]:
    choices = next((cell for column, cell in row.items() if column.lower() == "choices"), None) or ()
    if isinstance(choices, str):
        with suppress(ValueError):
            choices = json.loads(choices)
    if not isinstance(choices, list | tuple) or len(choices) > len(ascii_uppercase):
        raise ValueError('its choices must be a list of up to 26 texts, such as ["red", "green"]')
    return list(map(str, choices))


def _letter_answers(row: Mapping[str, Any]) -> list[str]:
    texts, letters = list(map(_plain, choices_of(row))), []
    for answer in _answers(row):
        if isinstance(row["answer"], int) and texts:
            # Some of the choices may be numbers too, so a number must never be read as a choice's text.
            if not 0 <= row["answer"] < len(texts):
                raise ValueError(f"its answer {answer} is no index into its choices. Put a choice's text in quotes")
            letters.append(ascii_uppercase[row["answer"]])
        elif len(letter := answer.strip("().").upper()) == 1 and letter in ascii_uppercase[: len(texts) or None]:
            letters.append(letter)
        elif _plain(answer) in texts:
            letters.append(ascii_uppercase[texts.index(_plain(answer))])
        else:
            raise ValueError(f"its answer {answer[:60]!r} is not a letter or one of its `choices`")
    return letters


def _is_chosen(reply: str, letter: str, row: Mapping[str, Any]) -> bool:
    marked, texts = marked_answer(reply), list(map(_plain, choices_of(row)))
    if stated := next(filter(None, (pattern.findall(marked) for pattern in _STATED_CHOICES)), None):
        return bool(stated[-1] == letter)
    if leading := _LEADING_CHOICE.match(marked):
        return (leading[1] or leading[2]).upper() == letter
    return _plain(marked) in texts and ascii_uppercase[texts.index(_plain(marked))] == letter


BUILT_IN_REWARDS = {
    "exact": BuiltInReward(_answers, _is_exact),
    "contains": BuiltInReward(_answers, _is_contained),
    "number": BuiltInReward(_number_answers, _is_number),
    "choice": BuiltInReward(_letter_answers, _is_chosen),
}
