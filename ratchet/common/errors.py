"""Ratchet's exceptions, and helpers that report an environment's faults and suggest a name for a mistyped one."""

import signal
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path

from ratchet.common.credentials import without_secrets
from ratchet.common.text import for_terminal


class _MaskedError(Exception):
    """An error whose message has its secrets masked, since it may quote a server and is printed and stored."""

    def __init__(self, message: object = "") -> None:
        super().__init__(without_secrets(str(message)))


class RatchetError(_MaskedError):
    """A problem that the user can put right. Commands print its message and exit 2."""


class OutageError(RatchetError):
    """Something that the run relies on is down. Trying again later may be enough."""


class WorkerLostError(OutageError):
    """A process that held the learner or a sampler has died."""


class OutOfMemoryError(RatchetError):
    """A learner rank ran out of memory. Smaller micro-batches may fit, but the processes must be restarted first."""


class RegressionError(_MaskedError):
    """An agent has lost something that it could do. All results have been written. Commands exit 1."""

    def __init__(self, message: object = "", run: Path | None = None) -> None:
        super().__init__(message)
        self.run = run
        """The folder of the run that found it, if a run did."""


class EnvironmentFaultError(_MaskedError):
    """The environment broke down. The episode says nothing about the agent and is never scored."""


class EnvironmentHangError(EnvironmentFaultError):
    """A call of the environment in Ratchet's own process took longer than its time limit."""


class InvalidOutcomeError(EnvironmentFaultError):
    """The environment gave an observation, a score or a reward that cannot be used."""


FAULT_KINDS = (EnvironmentHangError, InvalidOutcomeError, EnvironmentFaultError)
"""The classes that a fault is copied as, most specific first, since a user's subclass may take other arguments."""


def portable(error: RatchetError | EnvironmentFaultError) -> Exception:
    """Copy an error for another process. A user's subclass may not be importable there, or survive pickling."""
    return next(kind for kind in (OutageError, RatchetError, *FAULT_KINDS) if isinstance(error, kind))(error)


@contextmanager
def as_fault() -> Iterator[None]:
    """Turn whatever a call of an environment raises into EnvironmentFaultError, so that the agent is not blamed."""
    try:
        with exit_as_fault():
            yield
    except (RatchetError, EnvironmentFaultError):
        raise
    except Exception as error:
        raise EnvironmentFaultError(f"{type(error).__name__}: {error}") from error


@contextmanager
def exit_as_fault() -> Iterator[None]:
    """Turn `sys.exit` in a user's code into a fault, since it could end the command as if it had succeeded."""
    try:
        yield
    except SystemExit as error:
        if _is_from_a_signal(error):
            raise
        raise EnvironmentFaultError(f"It called sys.exit({error.code!r}).") from error


def _is_from_a_signal(error: SystemExit) -> bool:
    """Whether a signal handler raised the exit, in which case the code that it interrupted is not at fault."""
    handlers = {getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()}
    return any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__))


def warn_of_fault(message: str) -> None:
    """Print a warning straight to stderr, since Prefect's logging configuration hides warnings during a run."""
    print(for_terminal(f"Warning: {message}"), file=sys.stderr, flush=True)


def closest(mistyped: str, known: Iterable[str]) -> list[str]:
    """Return a list with the known name that is most like `mistyped`, or an empty list if none is close."""
    spellings = {name.lower(): name for name in sorted(known)}
    return [spellings[match] for match in get_close_matches(mistyped.lower()[:200], spellings, n=1)]


def suggestion(mistyped: str, known: Iterable[str]) -> str:
    """Return " Did you mean X?" to append to a message, or an empty string if no known name is close."""
    return "".join(f" Did you mean {match}?" for match in closest(mistyped, known))
