import signal
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

from ratchet.common.credentials import without_secrets
from ratchet.common.text import for_terminal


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


class EnvironmentHangError(EnvironmentFaultError):
    """A call of the environment in Ratchet's own process took longer than its time limit."""


class InvalidOutcomeError(EnvironmentFaultError):
    """The environment gave an observation, a score or a reward that cannot be used."""


FAULT_KINDS = (EnvironmentHangError, InvalidOutcomeError, EnvironmentFaultError)
"""The most specific come first. A user's subclass may take other arguments, so a fault is copied as one of these."""


@contextmanager
def as_fault() -> Iterator[None]:
    """Around calls of an environment. A user's can raise anything, and none of it is the agent's failure."""
    try:
        with exit_as_fault():
            yield
    except (RatchetError, EnvironmentFaultError):
        raise
    except Exception as error:
        raise EnvironmentFaultError(f"{type(error).__name__}: {error}") from error


@contextmanager
def exit_as_fault() -> Iterator[None]:
    """Around a user's code, whose `sys.exit(0)` would otherwise end the command as if it had succeeded."""
    try:
        yield
    except SystemExit as error:
        if _is_from_a_signal(error):
            raise
        raise EnvironmentFaultError(f"It called sys.exit({error.code!r}).") from error


def _is_from_a_signal(error: SystemExit) -> bool:
    """A signal's handler runs within whatever code it interrupts, and its exit is not that code's fault."""
    handlers = {getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()}
    return any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__))


def warn_of_fault(message: str) -> None:
    """It goes straight to the terminal, since Prefect's logging configuration hides warnings during a run."""
    print(for_terminal(f"Warning: {message}"), file=sys.stderr, flush=True)


def closest(mistyped: str, known: Iterable[str]) -> list[str]:
    """One name, or none."""
    spellings = {name.lower(): name for name in sorted(known)}
    return [spellings[match] for match in get_close_matches(mistyped.lower()[:200], spellings, n=1)]


def suggestion(mistyped: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing."""
    return "".join(f" Did you mean {match}?" for match in closest(mistyped, known))
