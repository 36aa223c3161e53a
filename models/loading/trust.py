"""A model's own code runs only where model.trust_remote_code allows it.

Every call that loads one passes that setting: left out, transformers would ask on the terminal.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pickle import UnpicklingError

from safetensors import SafetensorError

from ratchet.common.errors import RatchetError


@contextmanager
def loading(title: str) -> Iterator[None]:
    try:
        yield
    except UnpicklingError as error:
        raise RatchetError(f"Cannot load {title}: its weights are damaged, or hold more than tensors.") from error
    except (OSError, ValueError, SafetensorError) as error:
        cause = str(error).partition("\n")[0]
        # transformers refuses untrusted code with a plain ValueError, which only its text tells from the others.
        if isinstance(error, ValueError) and "trust_remote_code" in str(error):
            cause = "it comes with code of its own. If you trust that code, set model.trust_remote_code to true."
        raise RatchetError(f"Cannot load {title}: {cause}") from error
