"""Gives each episode its own copy of Python's and numpy's global random generators.

Many games call `random.seed` in `reset` and draw in `step`, so episodes that are played side by side would take each
other's numbers. Swapping the generators' state around each call would need a lock, under which lanes could not overlap,
and Prefect's and MLflow's threads would still draw from an episode's state. So functions such as `random.choice` are
replaced, once, by ones that pass the call to the generators of whichever episode is being played in the calling thread.
"""

import random
import sys
import threading
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache, wraps
from types import ModuleType
from typing import Any, Self, TypeVar

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from ratchet.common.seeds import derive_seed

Result = TypeVar("Result")
GlobalState = tuple[Any, Any]
_NUMPY_SEEDS = 2**32
_NUMPY_ALIASES = {"ranf": "random_sample", "sample": "random_sample"}
_in_use: ContextVar["Generators | None"] = ContextVar("generators", default=None)


def global_state() -> GlobalState:
    return random.getstate(), np.random.get_state(legacy=False)


class Generators:
    """Holds the generators that `random` and `numpy.random` use during the calls that go through `run`."""

    def __init__(self, python_seed: int, numpy_seed: int) -> None:
        _route_global_functions()
        self.python = random.Random(python_seed)
        self._numpy_bits = np.random.MT19937(0)
        self.numpy = np.random.RandomState(self._numpy_bits)
        self.numpy.seed(numpy_seed % _NUMPY_SEEDS)

    @classmethod
    def take_over(cls, earlier: GlobalState) -> Self:
        """Keep any seeding that has been done since the earlier state, and put the global generators back to that."""
        python_state, numpy_state = global_state()
        random.setstate(earlier[0])
        np.random.set_state(earlier[1])
        return cls(derive_seed(python_state), derive_seed(numpy_state))

    def spawn(self) -> Self:
        """Make generators that repeat only if these have been seeded."""
        return type(self)(self.python.getrandbits(64), int(self.numpy.randint(_NUMPY_SEEDS)))

    def run(self, function: Callable[..., Result], *arguments: Any) -> Result:
        # SciPy and scikit-learn hold numpy's global generator itself, which can be lent to only one thread.
        is_lent, usual_bits = threading.current_thread() is threading.main_thread(), get_bit_generator()
        token = _in_use.set(self)
        try:
            if is_lent:
                set_bit_generator(self._numpy_bits)
            return function(*arguments)
        finally:
            if is_lent:
                set_bit_generator(usual_bits)
            _in_use.reset(token)


@cache
def _route_global_functions() -> None:
    # The process goes on with numpy's stream through another object, which lending the global one leaves alone.
    process_numpy = np.random.RandomState(get_bit_generator())
    process_numpy.set_state(np.random.get_state(legacy=False))
    process_python = vars(random)["_inst"]
    routed = {}
    for module, library, generator in ((random, "python", process_python), (np.random, "numpy", process_numpy)):
        for name in vars(module)["__all__"]:
            if method := getattr(generator, _NUMPY_ALIASES.get(name, name), None):
                router = _router(library, _NUMPY_ALIASES.get(name, name), method)
                router.__module__, router.__qualname__ = module.__name__, name
                routed[id(getattr(module, name))] = (getattr(module, name), router)
    # This reaches the two libraries themselves, and every module that has already run `from random import choice`.
    for loaded in list(sys.modules.values()):
        names = object.__getattribute__(loaded, "__dict__") if issubclass(type(loaded), ModuleType) else {}
        names.update({name: routed[id(value)][1] for name, value in names.copy().items() if id(value) in routed})
    # A method that is held elsewhere, such as in a default argument, draws through these two.
    process_python.random, process_python.getrandbits = random.random, random.getrandbits


def _router(library: str, name: str, usual: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(usual)
    def route(*arguments: Any, **options: Any) -> Any:
        own = _in_use.get()
        return (usual if own is None else getattr(getattr(own, library), name))(*arguments, **options)

    return route
