"""Decides whether two answers, or two questions, are the same."""

import re
import string
import unicodedata

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
# Chinese and Japanese text has a full-width twin of each ASCII character.
_NARROWED = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)} | {ord("−"): ord("-")}
# These marks only end, divide or quote a sentence. Between digits they are part of a number.
_SENTENCE_MARKS = r"[?!.,;:'\"\u2018\u2019\u201c\u201d\u3001\u3002\u2026\u00bf\u00a1]"
_SENTENCE_MARK = re.compile(rf"(?<!\d){_SENTENCE_MARKS}|{_SENTENCE_MARKS}(?!\d)")


def normalise(text: str) -> str:
    """This is the form that SQuAD's exact match compares, which Search-R1 and the papers use."""
    return " ".join(re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(_NO_PUNCTUATION)).split())


def is_match(answer: str, golden: str) -> bool:
    """SQuAD's rule knows only ASCII punctuation, so any other text gets a second comparison."""
    if normalise(answer) == normalise(golden):
        return True
    return not (answer + golden).isascii() and _in_any_script(answer) == _in_any_script(golden) != ""


def question_key(question: str) -> str:
    """Return a key that copies of a question share. Operators and articles stay, since `2+2` is not `2-2`."""
    return " ".join(_SENTENCE_MARK.sub(" ", _folded(question)).split()) or question


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text.translate(_NARROWED).casefold())


def _in_any_script(answer: str) -> str:
    """Punctuation and spaces are dropped, except where that would make another number of 3.5, -4 or a list."""
    text = re.sub(r"(?<=\d),(?=\d{3}(?!\d))", "", _folded(answer).strip())
    sign = "-" if re.match(r"-\d", text) else ""
    words = "".join(" " if unicodedata.category(one)[0] == "P" or one == "~" else one for one in text).split()
    # The letter in `A 型` or `A.B.` is no article.
    if re.match(r"\W*(a|an|the)\s+[a-z]", text):
        del words[0]
    return sign + re.sub(r"(?<!\d) | (?!\d)", "", " ".join(words))
