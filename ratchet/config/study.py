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
from ratchet.methods.outside import installed_kinds, outside_kind
from ratchet.methods.settings import AXES, MethodAxes, NoneSettings
from ratchet.storage.store import identity

_PLAIN = {name: next(iter(axis.kinds)) for name, axis in AXES.items()}
_AXIS_OF = {kind: name for name, axis in AXES.items() for kind, one in axis.kinds.items() if one is not NoneSettings}
_DEFAULT_METHODS = (MethodAxes().backbone.kind, MethodAxes().supervision.kind)


def named_method(name: str) -> Layer:
    """Lay kinds that are joined by + over plain GRPO: `tsrl+guard` is TSRL with the guard, and no other kind."""
    chosen: dict[str, str] = {}
    for kind in name.split("+"):
        if (axis := _AXIS_OF.get(kind) or _outside_axis(kind, name)) in chosen:
            raise RatchetError(f"{name!r} names two kinds of {axis}.")
        chosen[axis] = kind
    supervision = AXES["supervision"].find(chosen.get("supervision"))
    unrewarded = {"backbone": NoneSettings().kind} if supervision and supervision.trains_alone else {}
    return {"method": {axis: {"kind": kind} for axis, kind in (_PLAIN | unrewarded | chosen).items()}}


def _outside_axis(kind: str, method: str) -> str:
    try:
        outside = outside_kind(kind)
    except ValueError as error:
        raise RatchetError(f"The study's method {method!r}: {error}.") from error
    if not outside:
        known = [*_AXIS_OF, *installed_kinds()]
        raise RatchetError(
            f"{kind!r} is no kind, and study.methods has no {method!r}.{suggestion(kind, known)} "
            f"The kinds are: {', '.join(known)}."
        )
    if (axis := outside.settings_class.axis) not in AXES:
        raise RatchetError(f"{kind} does not say which `axis` it is on. Give its class one, or use study.methods.")
    return str(axis)


def _in_every_stage(name: str, layer: Layer) -> Layer:
    """The method also replaces the kinds that a stage names itself, which would otherwise stand in every method."""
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
