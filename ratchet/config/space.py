"""The settings that a sweep may try, and which of them are the same experiment."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ratchet.common.errors import RatchetError
from ratchet.config.layers import Layer, assign, flatten
from ratchet.config.loading import resolve
from ratchet.config.operations import Choice, Dimension, Operations, Range
from ratchet.config.schema import Config
from ratchet.config.validation import SettingError
from ratchet.storage.store import fingerprint, identity

Point = Mapping[str, Choice]


def experiment_of(config: Config) -> str:
    """Return a hash that is the same for any two configurations that train the same weights."""
    whole = identity(config)
    for stage, recorded in zip(config.stages, whole["stages"], strict=True):
        for axis, kind in stage.method:
            for name, levels in kind.levels(stage.train).items():
                recorded["method"][axis][name] = sum(level <= getattr(kind, name) for level in levels)
    return fingerprint(whole)


def short_names(keys: Sequence[str]) -> dict[str, str]:
    """The last part of each key, where that tells them apart."""
    ends = [key.rpartition(".")[2] for key in keys]
    return {key: end if ends.count(end) == 1 else key for key, end in zip(keys, ends, strict=True)}


def point_title(point: Point) -> str:
    values = (f"{value:.3g}" if isinstance(value, float) else value for value in point.values())
    return " ".join(f"{name}={value}" for name, value in zip(short_names([*point]).values(), values, strict=True))


class Space:
    def __init__(self, root: Path, layer: Layer) -> None:
        self._root, self._layer = root, layer
        self.base = self.config({})
        written = self.base.sweep.space or self._default()
        for key, dimension in written.items():
            self._check(key, dimension, written)
        self.dimensions = {key: self._narrowed(key, written) for key in written}

    def layer(self, point: Point) -> Layer:
        layer = self._layer
        for key, value in point.items():
            layer = assign(layer, f"{key}={json.dumps(value)}")
        return layer

    def config(self, point: Point) -> Config:
        """A trial never sees a test task, and never competes for the champion."""
        layer = assign(assign(self.layer(point), "evaluation.split=validation"), "registry.enabled=false")
        return resolve(layer, self._root)

    def experiment(self, point: Point) -> str | None:
        """Return the hash of the experiment at this point, or None if its values do not go together."""
        with suppress(RatchetError):
            return experiment_of(self.config(point))
        return None

    def _default(self) -> dict[str, Dimension]:
        ranges: dict[str, Dimension] = {
            f"method.{axis}.{name}": Range(**bounds)
            for stage in sorted(self.base.stages, key=lambda stage: stage.train.steps)
            for axis, kind in stage.method
            for name, bounds in kind.default_search(stage.train).items()
        }
        if not ranges:
            raise RatchetError("This method has nothing that is searched by default. Name some keys in sweep.space.")
        return ranges

    def _levels(self, key: str) -> list[float]:
        """Return the values at which the setting's effect changes, if its kind says that it acts only in steps."""
        named = (
            (f".{axis}.{name}", levels)
            for stage in self.base.stages
            for axis, kind in stage.method
            for name, levels in kind.levels(stage.train).items()
        )
        return sorted({level for ending, levels in named if key.endswith(ending) for level in levels})

    def _check(self, key: str, dimension: Dimension, written: Mapping[str, Dimension]) -> None:
        if key.partition(".")[0] in ("evaluation", *Operations.resource_keys):
            raise RatchetError(f"sweep.space cannot search {key}, which does not change how an agent is trained.")
        values = (dimension.low, dimension.high) if isinstance(dimension, Range) else dimension
        try:
            experiments = {experiment_of(self.config({key: value})) for value in values}
        except RatchetError as error:
            raise SettingError(f"In sweep.space: {error}", f"sweep.space.{key}") from error
        for value in values:
            self._refuse_escape(key, value, written)
        if len(experiments) == 1 < len(values):
            levels = ", ".join(f"{level:.3g}" for level in self._levels(key))
            why = f"its effect changes only at {levels}" if levels else "it may be a resource key"
            raise RatchetError(f"In sweep.space, every value of {key} trains the same agent: {why}.")

    def _refuse_escape(self, key: str, value: Choice, written: Mapping[str, Dimension]) -> None:
        """Each stage that has the setting must get the trial's value, as if that were written in the stage itself."""
        setting = key.removeprefix("pocket_")
        if setting.partition(".")[0] not in ("method", "train"):
            return
        for number, stage in enumerate(self.config({key: value}).stages):
            own_key, got = f"stages.{number}.{setting}", flatten(stage.model_dump(mode="json"))
            if setting not in got or own_key in written:
                continue
            try:
                meant = flatten(self.config({key: value, own_key: value}).stages[number].model_dump(mode="json"))
            except RatchetError:
                meant = {}
            if meant != got:
                raise SettingError(
                    f"The sweep searches {key}, but the stage {stage.name} would keep its own value, "
                    f"{json.dumps(got[setting])}, in every trial. Remove that from the stage, or name {own_key} in "
                    f"sweep.space too: a list of one value holds it fixed.",
                    own_key,
                )

    def _narrowed(self, key: str, written: Mapping[str, Dimension]) -> Dimension:
        """A range's ends get the setting's own type, and one that acts in steps becomes the values that differ."""
        dimension = written[key]
        if not isinstance(dimension, Range):
            return tuple(dict.fromkeys(dimension))
        if (levels := self._levels(key)) and not any(other.endswith("group_size") for other in written):
            return (float(dimension.low), *(level for level in levels if dimension.low < level <= dimension.high))
        low, high = (flatten(identity(self.config({key: end}))) for end in (dimension.low, dimension.high))
        number = int if all(isinstance(high[name], int) for name in high if high[name] != low.get(name)) else float
        return Range(low=number(dimension.low), high=number(dimension.high), log=dimension.log)
