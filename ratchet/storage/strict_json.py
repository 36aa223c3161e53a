"""Parses JSON, and refuses it where it repeats a key or nests without end."""

import json
from collections import Counter
from typing import Any

from ratchet.common.errors import RatchetError

MAX_DEPTH = 100


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise KeyError(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return found


_DECODER = json.JSONDecoder(object_pairs_hook=_object)


def parse_json(text: str, source: object, line: int | None = None) -> Any:
    """`source` names the file in an error, and `line` is the text's line in that file if it is JSONL."""
    problem = f"nested deeper than the limit, {MAX_DEPTH} levels"
    try:
        if not _is_too_deep(value := _DECODER.decode(text)):
            return value
    except json.JSONDecodeError as error:
        line = line or error.lineno
        problem = f"not valid JSON ({error.msg.removesuffix(' at')} at column {error.colno})"
    except ValueError:
        problem = "a number has too many digits"
    except KeyError as repeated:
        problem = f"duplicate key {repeated}"
    except RecursionError:
        pass
    raise RatchetError(f"{source}, line {line}: {problem}." if line else f"{source}: {problem}.")


def _is_too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        parts = (part for whole in level for part in (whole.values() if isinstance(whole, dict) else whole))
        if not (level := [part for part in parts if type(part) is dict or type(part) is list]):
            return False
    return True
