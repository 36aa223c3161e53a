from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class RatchetError(Exception):
    """A problem that the user can put right. Commands print its message and exit 2."""


class OutageError(RatchetError):
    """Something that the run relies on is down. Trying again later may be enough."""


class WorkerLostError(OutageError):
    """A process that held the learner or a sampler has died."""


class OutOfMemoryError(RatchetError):
    """Smaller micro-batches may fit, but the processes have to be started afresh."""


class EnvironmentFaultError(Exception):
    """The environment broke down. The episode says nothing about the agent and is never scored."""


@contextmanager
def as_fault() -> Iterator[None]:
    """Around calls of an environment. A user's can raise anything, and none of it is the agent's failure."""
    try:
        yield
    except (RatchetError, EnvironmentFaultError):
        raise
    except Exception as error:
        raise EnvironmentFaultError(f"{type(error).__name__}: {error}") from error


def suggestion(mistyped: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing."""
    return "".join(f" Did you mean {match}?" for match in get_close_matches(mistyped, list(known), n=1))
