import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from ratchet.common.errors import RatchetError

DOES_NOT_FIT = "The model does not fit in memory. `ratchet run --dry-run` says which settings would."


def is_out_of_memory(error: RuntimeError) -> bool:
    # Only CUDA's allocator has a class for this. The CPU's, Apple's and CUDA's driver say it in their text alone.
    return isinstance(error, torch.OutOfMemoryError) or bool(re.search("out of memory|can't allocate", str(error)))


@contextmanager
def out_of_memory_as(message: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise RatchetError(message) from error
