"""What a run is to do, which may be to go on from a stage of another run."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ratchet.common.errors import RatchetError
from ratchet.config.layers import Layer, overlay
from ratchet.config.loading import DEFAULT_PROFILE, explaining, load_config, load_layer, resolve
from ratchet.config.migrations import upgraded
from ratchet.config.model import POCKET
from ratchet.config.schema import BASE, Config, envs_of
from ratchet.results.dvc_outputs import AgentOutput
from ratchet.results.lookup import locate, locate_run, run_suggestion
from ratchet.results.run_folder import MODEL, read_record
from ratchet.storage.versions import refuse_newer

CONDITIONS = ("seed", "prompt", "evaluation", "envs")
"""The settings, apart from the model, that an agent's score depends on."""
INHERITED_KEYS = (*CONDITIONS, "model", "engines", "probes")


@dataclass(frozen=True)
class Plan:
    config: Config
    inherited: dict[str, Path]
    """For each row of the matrix that another run has already trained, that run's folder of it."""
    profile: str = DEFAULT_PROFILE
    name: str | None = None
    """The run's folder. By default it is named after the profile and a hash of the settings."""
    within: Path | None = None
    """The folder of the sweep or the study that the run is part of. By default, runs/."""

    def __post_init__(self) -> None:
        """A misspelt name would let its environment be played. An inherited stage may name one that came after it."""
        for stage in (stage for stage in self.config.stages if stage.name not in self.inherited):
            if unknown := [env for env in stage.method.needs.unplayable if env not in envs_of(self.config.stages)]:
                raise RatchetError(
                    f"retention.unplayable names {unknown[0]!r}, and no stage trains on that. Correct it, or take it "
                    "out: an environment that the run lacks is never played."
                )


def plan_run(
    root: Path, profile: str, assignments: Sequence[str], origin: str | None = None, name: str | None = None
) -> Plan:
    """`origin` is RUN[/STAGE] or DVC's output. Its stages come first, and then those of the settings that are new."""
    if origin is None:
        return Plan(load_config(root, profile, assignments), {}, profile, name)
    with explaining(root, profile, assignments):
        return replace(_plan_from(root, profile, assignments, origin), profile=profile, name=name)


@dataclass(frozen=True)
class _Origin:
    settings: Layer
    """Its settings, with only the stages that are taken from it."""
    rows: dict[str, Path]
    one_earlier: str | None
    """How the user would name the row before its last one."""


def _find_origin(root: Path, origin: str) -> _Origin:
    if found := locate_run(origin, root):
        return _of_run(origin, *found)
    if not ((folder := locate(origin, root)) and (output := AgentOutput.meant_by(folder.resolve()))):
        raise RatchetError(f"There is no run {origin!r} in {root / 'runs'}.{run_suggestion(origin, root)}")
    # DVC's agents do not record the pipeline's probes, so the user's settings give those.
    settings = {key: part for key, part in without_trust(upgraded(output.settings)).items() if key != "probes"}
    *earlier, _ = (rows := output.rows()).values()
    return _Origin(settings, rows, os.path.relpath(earlier[-1]) if earlier else None)


def _of_run(origin: str, folder: Path, last: str | None) -> _Origin:
    recorded = without_trust(upgraded(read_record(folder)["settings"]))
    name = origin.rstrip("/").removesuffix(f"/{last}" if last else "")
    rows = [BASE, *(stage["name"] for stage in recorded["stages"])]
    if last and last not in rows:
        raise RatchetError(f"The run {name!r} has no stage {last!r}. It has: {', '.join(rows)}.")
    rows = rows[: rows.index(last) + 1] if last else rows
    inherited = {row: folder / row for row in rows if row != BASE or recorded["model"]["name"] == POCKET}
    if unfinished := [row for row, path in inherited.items() if not (path / MODEL).is_dir()]:
        raise RatchetError(f"The run {name!r} has not finished {unfinished[0]!r}, or its folder is gone.")
    settings = recorded | {"stages": recorded["stages"][: len(rows) - 1]}
    return _Origin(settings, inherited, f"{name}/{rows[-2]}" if rows[1:] else None)


def _plan_from(root: Path, profile: str, assignments: Sequence[str], origin: str) -> Plan:
    recorded = (found := _find_origin(root, origin)).settings
    refuse_newer(path for row in found.rows.values() for path in row.iterdir())
    kept = {key: recorded[key] for key in INHERITED_KEYS if key in recorded}
    listed = resolve(layer := load_layer(root, profile, assignments, over_params=kept), root)
    # A base has had no stage, and a configuration needs one.
    was = resolve(recorded if recorded["stages"] else layer | {"model": recorded["model"]}, root).model
    if (listed.model.name, listed.model.pocket) != (was.name, was.pocket):
        raise RatchetError(f"A run that goes on from {origin!r} has that run's model, and cannot name another.")
    stages = zip(layer["stages"], listed.stages, strict=True)
    if not (added := [written for written, stage in stages if stage.name not in found.rows]):
        earlier = f", or go on from an earlier stage, as in --from {found.one_earlier}" if found.one_earlier else ""
        raise RatchetError(
            f"{origin!r} already has a stage of every name that the settings list. Add one, as in "
            f"--set 'stages=[{{env: searchqa}}]'{earlier}."
        )
    return Plan(resolve(overlay(layer, {"stages": [*recorded["stages"], *added]}), root), found.rows)


def without_trust(recorded: Layer) -> Layer:
    """Stored settings may be somebody else's, and what a model or an agent may do is for this user to say."""
    model = {key: value for key, value in recorded["model"].items() if key != "trust_remote_code"}
    envs = {
        env: {key: value for key, value in own.items() if key != "allowed_networks"}
        for env, own in recorded["envs"].items()
    }
    return recorded | {"model": model, "envs": envs}
