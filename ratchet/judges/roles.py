from collections.abc import Sequence
from typing import Literal, Protocol, get_args

from ratchet.envs.base import Environment
from ratchet.episodes import Episode

Role = Literal["decisive", "exploration", "no_progress", "regression"]
ROLES: tuple[Role, ...] = get_args(Role)


class Judge(Protocol):
    """Both methods give a judgement for every turn of the episodes, in order, and None where it failed."""

    def roles(self, env: Environment, episodes: Sequence[Episode]) -> Sequence[Role | None]: ...

    def numbers(self, env: Environment, episodes: Sequence[Episode]) -> Sequence[float | None]:
        """From −1 to 1."""
