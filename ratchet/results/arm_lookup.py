"""Finds the runs that a user means by a name: a run, a study, one method of it, DVC's outputs, or a list of seeds."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel

from ratchet.common.errors import RatchetError, suggestion
from ratchet.results.dvc_outputs import measurements_of
from ratchet.results.lookup import locate, run_suggestion
from ratchet.results.measured import Arm, MeasuredRun
from ratchet.results.run_folder import read_record
from ratchet.storage.files import read_model, up_to, write_json
from ratchet.storage.versions import VERSIONS

STUDY_FILE = "study.json"


class StudyRecord(BaseModel):
    version: Annotated[int, up_to(VERSIONS[STUDY_FILE])] = VERSIONS[STUDY_FILE]
    methods: list[str]
    """Every method that the study has ever been asked to run. The most recent baseline comes first."""
    seeds: list[int]


def record_study(folder: Path, methods: Sequence[str], seeds: Sequence[int]) -> None:
    file = folder / STUDY_FILE
    before = read_model(file, StudyRecord) if file.exists() else StudyRecord(methods=[], seeds=[])
    all_methods = list(dict.fromkeys([*methods, *before.methods]))
    write_json(file, StudyRecord(methods=all_methods, seeds=sorted({*seeds, *before.seeds})))


def study_run_name(method: str, seed: int) -> str:
    return f"{method}-seed{seed}"


def find_arms(names: Sequence[str], root: Path | None) -> list[Arm]:
    arms = [arm for name in names for arm in _arms_of(name.rstrip("/") or name, root)]
    titles = [arm.name for arm in arms]
    if repeated := [title for title in titles if titles.count(title) > 1]:
        raise RatchetError(f"{repeated[0]} is named twice. For one method of a study, write STUDY/METHOD.")
    if len(arms) < 2:
        raise RatchetError("A comparison needs two runs, or a study in which two methods have a finished run.")
    return arms


def study_arms(folder: Path, methods: Sequence[str] = ()) -> list[Arm]:
    """Return an arm for each method from its finished runs only, so that a study can be read while it runs."""
    record, arms = read_model(folder / STUDY_FILE, StudyRecord), []
    for method in methods or record.methods:
        places = [folder / study_run_name(method, seed) for seed in record.seeds]
        if runs := [MeasuredRun.read(place) for place in places if (place / "metrics.json").is_file()]:
            arms.append(Arm(method, runs))
    return arms


def _arms_of(name: str, root: Path | None) -> list[Arm]:
    if folder := locate(name, root):
        return study_arms(folder) if (folder / STUDY_FILE).is_file() else [Arm(name, [_run(name, root)])]
    study, _, method = name.rpartition("/")
    if (folder := locate(study, root)) and (folder / STUDY_FILE).is_file():
        arms = {arm.name: arm for arm in study_arms(folder)}
        if method not in arms:
            raise RatchetError(f"The study {study!r} has no finished run of {method!r}.{suggestion(method, arms)}")
        return [Arm(name, arms[method].runs)]
    title, equals, members = name.partition("=")
    return [Arm(title, [_run(one, root) for one in (members if equals else name).split(",")])]


def _run(name: str, root: Path | None) -> MeasuredRun:
    if (folder := locate(name, root)) and (of_dvc := measurements_of(folder)):
        return MeasuredRun.read(*of_dvc)
    if not folder or not (folder / "run.json").is_file():
        hint = (
            " To compare an export or a model, `ratchet eval` it with a --name."
            if folder
            else run_suggestion(name, root)
        )
        raise RatchetError(f"There is no run {name!r}.{hint}")
    if "sweep" in read_record(folder)["identity"]:
        raise RatchetError(f"{name} is a sweep. Compare its trials, as in {name}/trials/0 {name}/trials/1.")
    return MeasuredRun.read(folder)
