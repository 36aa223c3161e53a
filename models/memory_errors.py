from collections.abc import Iterator
from contextlib import contextmanager

from ratchet.common.errors import RatchetError

DOES_NOT_FIT = "The model does not fit in memory. `ratchet run --dry-run` says which settings would."


def is_out_of_memory(error: RuntimeError) -> bool:
    """Only CUDA has a class for it. The CPU's allocator and Apple's raise a plain RuntimeError."""
    return any(words in str(error) for words in ("out of memory", "can't allocate memory"))


@contextmanager
def out_of_memory_as(message: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise RatchetError(message) from error
