"""Finds the environment class that a name in the settings stands for. Nothing is imported until it is asked for."""

from dataclasses import dataclass
from functools import partial
from importlib.metadata import entry_points
from typing import Any

from ratchet.common.errors import RatchetError, suggestion
from ratchet.envs.base import Environment, EnvSettings
from ratchet.envs.gym import adapted
from ratchet.envs.loaded_files import name_modules, start_watching
from ratchet.envs.own_code import imported, own_function

ENTRY_POINT_GROUP = "ratchet.environments"
_MAKERS = {"gym": "gymnasium:make", "gem": "gem:make"}


@dataclass(frozen=True)
class Benchmark:
    """The parts of a built-in benchmark. Its class and its functions are named as `module:name` in `ratchet.envs`."""

    environment: str
    data: str
    """The name of its data folder, which several benchmarks may share."""
    sample: str | None = None
    importer: str | None = None
    separable: tuple[str, ...] = ()
    """Files that stay from an earlier import unless the new one brings its own."""


_QUESTION_SAMPLE = "searchqa.sample:write_sample"
_CORPUS, _AIME_FILES = ("corpus.jsonl",), ("aime24.jsonl", "aime25.jsonl")
BENCHMARKS = {
    "alfworld": Benchmark(
        "alfworld.env:Alfworld", "alfworld", "alfworld.sample:write_sample", "alfworld.importing:import_games"
    ),
    "webshop": Benchmark(
        "webshop.env:Webshop", "webshop", "webshop.sample:write_sample", "webshop.importing:import_shop"
    ),
    "scienceworld": Benchmark("scienceworld.env:Scienceworld", "scienceworld"),
    "searchqa": Benchmark(
        "searchqa.env:SearchQa", "searchqa", _QUESTION_SAMPLE, "searchqa.importing:import_questions", _CORPUS
    ),
    "deepsearch": Benchmark(
        "deepsearch.env:DeepSearch", "deepsearch", _QUESTION_SAMPLE, "deepsearch.env:import_questions", _CORPUS
    ),
    "aime24": Benchmark("aime:Aime24", "aime", importer="aime:import_problems", separable=_AIME_FILES),
    "aime25": Benchmark("aime:Aime25", "aime", importer="aime:import_problems", separable=_AIME_FILES),
}


CHAT_ENVIRONMENTS = {
    "dataset": "chat.dataset:Dataset",
    "harness": "chat.harness:Harness",
    "conversations": "chat.conversations:Conversations",
}
_BUILT_IN = {name: benchmark.environment for name, benchmark in BENCHMARKS.items()} | CHAT_ENVIRONMENTS


def environment_class(name: str, use: str | None = None) -> type[Environment]:
    """`use` is the environment that the name stands for, if it is not its own."""
    used = use or name
    if name in BENCHMARKS and used != name:
        raise RatchetError(f"{name} is the name of a built-in environment. Give {used} another.")
    target = _target(used)
    found = imported(target, "environment") if used in _BUILT_IN else _import_own(name, used, target)
    if target in _MAKERS.values():
        return adapted(used, partial(found, used.partition(":")[2]))
    if isinstance(found, type) and issubclass(found, Environment):
        if missing := sorted(found.__abstractmethods__):
            raise RatchetError(f"{target} does not define {' or '.join(missing)}.")
        return found
    if isinstance(found, type) and hasattr(found, "reset") and hasattr(found, "step"):
        return adapted(used, found)
    raise RatchetError(f"{target} is neither a subclass of ratchet.envs.Environment nor a class with reset and step.")


def import_functions(name: str, settings: EnvSettings) -> None:
    """Import the user's functions that an environment's settings name. All that they load is then the environment's."""
    if references := settings.own_functions:
        start_watching()
        modules = [str(getattr(own_function(reference), "__module__", "builtins")) for reference in references]
        name_modules(name, [*modules, *(reference.partition(":")[0] for reference in references)])


def _target(name: str) -> str:
    if name in _BUILT_IN:
        return f"ratchet.envs.{_BUILT_IN[name]}"
    if ":" in name:
        return _MAKERS.get(name.partition(":")[0], name)
    installed = {entry.name: entry.value for entry in entry_points(group=ENTRY_POINT_GROUP)}
    if name not in installed:
        known = [*_BUILT_IN, *installed]
        raise RatchetError(
            f"There is no environment {name!r}.{suggestion(name, known)} "
            f"Use one of {', '.join(known)}, or your own as package.module:Class, gym:ID or gem:ID. "
            "Any other name needs a `use` under `envs`, in params.yaml or the --profile."
        )
    return installed[name]


def _import_own(name: str, used: str, target: str) -> Any:
    start_watching()
    found = imported(target, "environment")
    # Gymnasium imports the module of `gym:module:ID` itself.
    name_modules(name, [target.partition(":")[0], getattr(found, "__module__", "builtins"), *used.split(":")[1:-1]])
    return found
