"""YAML that is refused where it repeats a key, or grows or nests without end, with the line at which it does."""

import re
from collections.abc import Iterator
from typing import Any, Literal

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from ratchet.common.errors import RatchetError

MAX_BYTES = 1 << 20
MAX_DEPTH = 50
MAX_VALUES = 100_000
"""The most values in a document with its aliases written out, since a few lines of them can stand for billions."""
_TOO_DEEP = f"nested deeper than the limit, {MAX_DEPTH} levels"
_Place = tuple[str, ...]


def parse_yaml(text: str, source: object, scalars: Literal["safe", "base"] = "safe") -> Any:
    """Parse a document. `source` names it in errors. With `scalars="base"`, every scalar is read as a string."""
    reader = YAML(typ=scalars, pure=True)
    try:
        if (root := reader.compose(text)) is None:
            return None
        _check(root, source)
        return reader.constructor.construct_document(root)
    except RecursionError as error:
        raise RatchetError(f"{source}: {_TOO_DEEP}.") from error
    # A value that does not fit its tag, as in `!!bool maybe`, fails in whatever way its constructor happens to.
    except (YAMLError, ValueError, LookupError, TypeError, AssertionError) as error:
        problem = getattr(error, "problem", None) or str(error).partition("\n")[0]
        if pasted := re.search(r"(?m)(?:^[ -]*+|:)\xa0", text):
            problem += f"; line {_line_at(pasted.end(), text)} has a no-break space in place of a space"
        # The cause is dropped, since it quotes the line, which may hold a password.
        raise RatchetError(f"{source}{_line_of(error, text)}: not valid YAML ({problem}).") from None


def key_lines(text: str) -> dict[str, int]:
    """The line of each key and list item of a sound document, by its dotted path."""
    root = YAML(typ="safe", pure=True).compose(text)
    return {".".join(place): line for place, line, _ in _walk(root)} if root else {}


def _line_of(error: Exception, text: str) -> str:
    if mark := getattr(error, "problem_mark", None):
        return f", line {mark.line + 1}"
    position = getattr(error, "position", None)
    return "" if position is None else f", line {_line_at(position, text)}"


def _line_at(position: int, text: str) -> int:
    return text.count("\n", 0, position) + 1


def _check(root: Node, source: object) -> None:
    for count, (place, line, node) in enumerate(_walk(root), start=1):
        if len(place) > MAX_DEPTH:
            raise RatchetError(f"{source}, line {line}: {_TOO_DEEP}.")
        if count > MAX_VALUES:
            raise RatchetError(f"{source}, line {line}: more values than the limit, {MAX_VALUES:,}, aliases included.")
        # ruamel's own check skips any mapping that has a `<<`.
        seen: dict[str, int] = {}
        for key, _ in node.value if isinstance(node, MappingNode) else ():
            line = key.start_mark.line + 1
            if not isinstance(key, ScalarNode):
                raise RatchetError(f"{source}, line {line}: a key must be a name, not a list or a mapping.")
            if key.value in seen:
                raise RatchetError(
                    f"{source}, line {line}: duplicate key {key.value!r}, first on line {seen[key.value]}."
                )
            seen[key.value] = line


def _walk(node: Node, place: _Place = (), line: int = 1) -> Iterator[tuple[_Place, int, Node]]:
    yield place, line, node
    if isinstance(node, MappingNode):
        for key, value in node.value:
            yield from _walk(value, (*place, key.value), key.start_mark.line + 1)
    elif isinstance(node, SequenceNode):
        for number, item in enumerate(node.value):
            yield from _walk(item, (*place, str(number)), item.start_mark.line + 1)
