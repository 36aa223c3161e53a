"""The runs of a study: each of its methods, laid over the other settings, with each of its seeds."""

from collections.abc import Sequence
from functools import reduce
from itertools import combinations
from pathlib import Path

from ratchet.common.errors import RatchetError, suggestion
from ratchet.config.layers import Layer, overlay
from ratchet.config.loading import resolve
from ratchet.config.operations import StudySettings
from ratchet.config.schema import Config, folder_name
from ratchet.config.validation import validate
from ratchet.methods.settings import MethodAxes
from ratchet.storage.store import identity

_PLAIN = {"backbone": "grpo", "supervision": "none", "credit": "outcome", "skills": "none", "retention": "none"}
_AXIS_OF = {kind: axis for axis in MethodAxes.model_fields for kind in MethodAxes.kinds(axis) if kind != "none"}
_DEFAULT_METHODS = ("grpo", "tsrl")


def named_method(name: str) -> Layer:
    """Kinds joined by +, on plain GRPO: `tsrl+guard` is TSRL with the guard, and no other kind."""
    chosen: dict[str, str] = {}
    for kind in name.split("+"):
        if kind not in _AXIS_OF:
            raise RatchetError(
                f"{kind!r} is no kind, and study.methods has no {name!r}.{suggestion(kind, _AXIS_OF)} "
                f"The kinds are: {', '.join(_AXIS_OF)}."
            )
        if (axis := _AXIS_OF[kind]) in chosen:
            raise RatchetError(f"{name!r} names two kinds of {axis}.")
        chosen[axis] = kind
    unrewarded = {"backbone": "none"} if chosen.get("supervision") in ("sft", "iterative_sft") else {}
    return {"method": {axis: {"kind": kind} for axis, kind in (_PLAIN | unrewarded | chosen).items()}}


def _in_every_stage(name: str, layer: Layer) -> Layer:
    """Or a stage's own kinds would stand in every method."""
    kinds = named_method(name)
    return kinds | {"stages": [overlay(stage, kinds) if "method" in stage else stage for stage in layer["stages"]]}


class Study:
    def __init__(self, root: Path, layer: Layer, asked: Sequence[str] = ()) -> None:
        """`asked` are methods by name. By default they are those of `study.methods`, or else GRPO and TSRL."""
        self._root, self._layer = root, layer
        self.settings = validate(StudySettings, layer.get("study", {}), "study")
        self.base = resolve(layer, root)
        own = self.settings.methods
        names = asked or own or _DEFAULT_METHODS
        self._methods = {name: own[name] if name in own else _in_every_stage(name, layer) for name in names}
        self.methods, self.seeds = list(self._methods), self.settings.seed_list
        if len(self.methods) < 2:
            raise RatchetError("A study needs two methods or more. The first is the baseline.")
        if len({name.lower() for name in self.methods}) < len(self.methods):
            raise RatchetError("Two methods' names differ only in case, so on some disks they would share a folder.")
        # Now, so that a slip in the last method does not come to light hours later.
        self.configs = {name: self._checked(name) for name in self.methods}
        for (one, ours), (other, theirs) in combinations(self.configs.items(), 2):
            if identity(ours) == identity(theirs):
                raise RatchetError(f"The study's methods {one!r} and {other!r} come to the same settings.")

    def config(self, method: str, seed: int) -> Config:
        """A study's runs never compete for the champion, and publish nothing."""
        fixed = {"seed": seed, "registry": {"enabled": False}, "publish": {"enabled": False}}
        return resolve(reduce(overlay, (self._layer, self._methods[method], fixed)), self._root)

    def _checked(self, name: str) -> Config:
        try:
            folder_name(name)
            if taken := {"seed", "study"} & self._methods[name].keys():
                raise ValueError(f"it cannot set {taken.pop()}")
            return self.config(name, self.seeds[0])
        except (ValueError, RatchetError) as error:
            raise RatchetError(f"The study's method {name!r}: {error}") from error
