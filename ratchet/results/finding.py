"""Finds the runs that a user means by a name: a run, a study, one method of a study, or a list of seeds."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel

from ratchet.errors import RatchetError, suggestion
from ratchet.files import read_model, up_to
from ratchet.results.measured import Arm, MeasuredRun
from ratchet.results.run_folder import read_record
from ratchet.versions import VERSIONS
from ratchet.workspace import Workspace

STUDY_FILE = "study.json"


class StudyRecord(BaseModel):
    version: Annotated[int, up_to(VERSIONS[STUDY_FILE])] = VERSIONS[STUDY_FILE]
    methods: list[str]
    """The baseline comes first."""
    seeds: list[int]


def study_run_name(method: str, seed: int) -> str:
    return f"{method}-seed{seed}"


def locate(name: str, workspace: Workspace | None) -> Path | None:
    """Under runs/, or else as a path. A run comes first, since a folder such as `data` may share its name."""
    places = [*([workspace.root / "runs" / name] if workspace else []), Path(name).expanduser()]
    return next(filter(Path.is_dir, places), None) if name else None


def run_names(workspace: Workspace | None) -> list[str]:
    return [file.parent.name for file in workspace.root.glob("runs/*/run.json")] if workspace else []


def find_arms(names: Sequence[str], workspace: Workspace | None) -> list[Arm]:
    arms = [arm for name in names for arm in _arms_of(name, workspace)]
    titles = [arm.name for arm in arms]
    if repeated := [title for title in titles if titles.count(title) > 1]:
        raise RatchetError(f"{repeated[0]} is named twice. For one method of a study, write STUDY/METHOD.")
    if len(arms) < 2:
        raise RatchetError("A comparison needs two runs, or a study in which two methods have a finished run.")
    return arms


def study_arms(folder: Path) -> list[Arm]:
    """With the runs that have finished, so that a study can be read while it goes on."""
    record, arms = read_model(folder / STUDY_FILE, StudyRecord), []
    for method in record.methods:
        places = [folder / study_run_name(method, seed) for seed in record.seeds]
        if runs := [MeasuredRun.read(place) for place in places if (place / "metrics.json").is_file()]:
            arms.append(Arm(method, runs))
    return arms


def _arms_of(name: str, workspace: Workspace | None) -> list[Arm]:
    if folder := locate(name, workspace):
        return study_arms(folder) if (folder / STUDY_FILE).is_file() else [Arm(name, [_run(name, workspace)])]
    study, _, method = name.rpartition("/")
    if (folder := locate(study, workspace)) and (folder / STUDY_FILE).is_file():
        arms = {arm.name: arm for arm in study_arms(folder)}
        if method not in arms:
            raise RatchetError(f"The study {study!r} has no finished run of {method!r}.{suggestion(method, arms)}")
        return [Arm(name, arms[method].runs)]
    title, equals, members = name.partition("=")
    return [Arm(title, [_run(one, workspace) for one in (members if equals else name).split(",")])]


def _run(name: str, workspace: Workspace | None) -> MeasuredRun:
    if not (folder := locate(name, workspace)) or not (folder / "run.json").is_file():
        raise RatchetError(f"There is no run {name!r}.{suggestion(name, run_names(workspace))}")
    if "sweep" in read_record(folder)["identity"]:
        raise RatchetError(f"{name} is a sweep. Compare its trials, as in {name}/trials/0 {name}/trials/1.")
    return MeasuredRun.read(folder)
