"""JSON that is refused where it repeats a key or nests without end, with the line at which it does."""

import json
import re
from collections.abc import Iterator
from typing import Any

from ratchet.common.errors import RatchetError

MAX_DEPTH = 100
_STRING_OR_BRACKET = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*:)?|[{}\[\]]')


class _RepeatedKeyError(Exception):
    pass


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise _RepeatedKeyError
    return found


_DECODER = json.JSONDecoder(object_pairs_hook=_object)


def parse_json(text: str, source: object, first_line: int = 1) -> Any:
    try:
        value = _DECODER.decode(text)
        if not _is_too_deep(value):
            return value
    except json.JSONDecodeError as error:
        problem = f"not valid JSON ({error.msg.removesuffix(' at')} at column {error.colno})"
        raise RatchetError(f"{source}, line {first_line + error.lineno - 1}: {problem}.") from error
    except ValueError as error:
        raise RatchetError(f"{source}, from line {first_line}: a number has too many digits.") from error
    except (_RepeatedKeyError, RecursionError):
        pass
    place, problem = next(_faults(text))
    line = first_line + text.count("\n", 0, place)
    raise RatchetError(f"{source}, line {line}: {problem}.")


def _is_too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        parts = (part for whole in level for part in (whole.values() if isinstance(whole, dict) else whole))
        if not (level := [part for part in parts if type(part) is dict or type(part) is list]):
            return False
    return True


def _faults(text: str) -> Iterator[tuple[int, str]]:
    """The decoder does not say where they are."""
    open_keys: list[set[str]] = []
    for token in _STRING_OR_BRACKET.finditer(text):
        if token[2]:
            if (key := json.loads(token[1])) in open_keys[-1]:
                yield token.start(), f"duplicate key {key!r}"
            open_keys[-1].add(key)
        elif token[0] in "{[":
            open_keys.append(set())
            if len(open_keys) > MAX_DEPTH:
                yield token.start(), f"nested deeper than the limit, {MAX_DEPTH} levels"
        elif not token[1]:
            open_keys.pop()
