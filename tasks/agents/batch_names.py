"""The names of the environments that batches from an inbox become, such as `teams--3fa2c1d9`."""

import re
from collections.abc import Iterable

from ratchet.storage.store import fingerprint
from ratchet.tasks.tracking.versioning import slug

_ENDING = re.compile(r"--[0-9a-f]{8}$")


def batch_name(env: str, content: object) -> str:
    return f"{slug(_ENDING.sub('', env))}--{fingerprint(content)[:8]}"


def fed_environment(name: str, known: Iterable[str]) -> str:
    """Give the environment in whose folder the batch of this name arrived. Any other name stands for itself."""
    return next((env for env in known if _ENDING.search(name) and slug(env) == _ENDING.sub("", name)), name)
