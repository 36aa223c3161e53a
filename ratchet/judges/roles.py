"""The roles that a judge can give an action, and the interface that every judge implements."""

import re
from collections.abc import Sequence
from typing import Annotated, Literal, Protocol, get_args

from pydantic import BeforeValidator

from ratchet.envs.base import Environment
from ratchet.episodes import Episode
from ratchet.prompts.spelling import known_spelling

Role = Literal["decisive", "exploration", "no_progress", "regression"]
ROLES: tuple[Role, ...] = get_args(Role)


def _as_spelled_here(written: object) -> object:
    return known_spelling(re.sub(r"[\s-]+", "_", written.strip()), ROLES) if isinstance(written, str) else written


WrittenRole = Annotated[Role, BeforeValidator(_as_spelled_here)]
"""A role as a person or a model writes it, such as `Decisive` or `No progress`."""


class Judge(Protocol):
    """Both methods give a judgement for every turn of the episodes, in order, and None where it failed."""

    def roles(self, env: Environment, episodes: Sequence[Episode]) -> Sequence[Role | None]: ...

    def numbers(self, env: Environment, episodes: Sequence[Episode]) -> Sequence[float | None]:
        """Rate each turn from −1, for a clear setback, to 1, for clear progress."""
