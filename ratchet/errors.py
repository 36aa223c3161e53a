from collections.abc import Iterable
from difflib import get_close_matches


class RatchetError(Exception):
    """A problem that the user can put right. Commands print its message and exit 2."""


class EnvironmentFaultError(Exception):
    """The environment broke down. The episode says nothing about the agent and is never scored."""


def suggestion(mistyped: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing."""
    return "".join(f" Did you mean {match}?" for match in get_close_matches(mistyped, list(known), n=1))
