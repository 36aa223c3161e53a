from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

from ratchet.credentials import without_secrets


class _MaskedError(Exception):
    """Its message is printed and stored, and may quote what a library or a server said."""

    def __init__(self, message: object = "") -> None:
        super().__init__(without_secrets(str(message)))


class RatchetError(_MaskedError):
    """A problem that the user can put right. Commands print its message and exit 2."""


class OutageError(RatchetError):
    """Something that the run relies on is down. Trying again later may be enough."""


class WorkerLostError(OutageError):
    """A process that held the learner or a sampler has died."""


class OutOfMemoryError(RatchetError):
    """Smaller micro-batches may fit, but the processes have to be started afresh."""


class EnvironmentFaultError(_MaskedError):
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


def closest(mistyped: str, known: Iterable[str]) -> list[str]:
    """One name, or none."""
    spellings = {name.lower(): name for name in sorted(known)}
    return [spellings[match] for match in get_close_matches(mistyped.lower()[:200], spellings, n=1)]


def suggestion(mistyped: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing."""
    return "".join(f" Did you mean {match}?" for match in closest(mistyped, known))
