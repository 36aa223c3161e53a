"""Decides whether a fast path suits a model, and tells the user when it does not."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# A model raises these when it is given an argument or an attention function that it was not written for.
_REFUSALS = (TypeError, ValueError, LookupError, AttributeError)
# torch has no class for tensors that do not fit each other, and it reports an operator that a device lacks as not
# implemented. Only the text tells such a refusal of the model's from a failure of the device.
_SHAPE_MISMATCH = re.compile(r"\b(size|shape|dimension)s?\b", re.IGNORECASE)
_OF_THE_DEVICE = re.compile(r"\b(cuda|cublas|cudnn|mps\b)", re.IGNORECASE)
_listener: ContextVar[Callable[[str], object]] = ContextVar("listener", default=logging.getLogger(__name__).warning)


def passes_trial(agrees: Callable[[], bool], otherwise: str) -> bool:
    """Whether a fast path gives what the model's own does. If not, the user is told what happens `otherwise`.

    An error of the device is raised, since a slow path would hide it and cost the whole run its speed.
    """
    try:
        if agrees():
            return True
        cause = "its results differ"
    except Exception as error:
        is_mismatch = type(error) is RuntimeError and _SHAPE_MISMATCH.search(str(error))
        is_refusal = (is_mismatch or isinstance(error, NotImplementedError)) and not _OF_THE_DEVICE.search(str(error))
        if not (isinstance(error, _REFUSALS) or is_refusal):
            raise
        cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
    announce(f"A fast path does not suit this model ({cause}), so {otherwise}.")
    return False


def announce(message: str) -> None:
    _listener.get()(message)


@contextmanager
def announcing_to(listener: Callable[[str], object]) -> Iterator[None]:
    """Within the block, slow paths are announced to `listener` and not to the log."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
