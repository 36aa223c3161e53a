"""Finds the seeds, environments and tasks on which two methods can be compared, or says why they cannot be."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ratchet.common.errors import RatchetError
from ratchet.config.layers import flatten
from ratchet.results.measured import Arm, MeasuredRun

# A difference in these environment settings gets no note. The first two are checked through the tasks that they give.
_IGNORED_KEYS = ("data", "evaluation_tasks", "train_tasks", "demonstrations", "expert_seconds", "invalid_penalty")


@dataclass(frozen=True)
class Pairing:
    pairs: list[tuple[MeasuredRun, MeasuredRun]]
    """The runs that are compared with each other. The baseline's run is the first of each pair."""
    tasks: dict[str, list[str]]
    notes: list[str]


def pair(baseline: Arm, arm: Arm) -> Pairing:
    pairs = _by_seed(baseline, arm)
    runs = [run for both in pairs for run in both]
    envs = [env for env in runs[0].summary.envs if all(env in run.summary.envs for run in runs)]
    if not envs:
        raise RatchetError(f"{baseline.name} and {arm.name} were measured on no common environment.")
    tasks = {env: _common_tasks(runs, env) for env in envs}
    return Pairing(pairs, tasks, list(dict.fromkeys(_notes(baseline, arm, pairs, tasks))))


def _by_seed(baseline: Arm, arm: Arm) -> list[tuple[MeasuredRun, MeasuredRun]]:
    if len(baseline.runs) == len(arm.runs) == 1:
        return [(baseline.runs[0], arm.runs[0])]
    for one in (baseline, arm):
        if len({run.seed for run in one.runs}) < len(one.runs):
            raise RatchetError(f"Two runs of {one.name} have the same seed. Runs are grouped only as a method's seeds.")
        first, *others = (flatten(run.identity | {"seed": None}) for run in one.runs)
        if changed := [key for other in others for key in first | other if first.get(key) != other.get(key)]:
            raise RatchetError(f"The runs of {one.name} differ in {changed[0]}, so they are not seeds of one method.")
    if pairs := [(theirs, ours) for theirs in baseline.runs for ours in arm.runs if theirs.seed == ours.seed]:
        return pairs
    raise RatchetError(f"{baseline.name} and {arm.name} have no seed in common.")


def _common_tasks(runs: Sequence[MeasuredRun], env: str) -> list[str]:
    first = runs[0]
    for other in runs[1:]:
        if reason := _why_not_the_same_tasks(first, other, env):
            raise RatchetError(
                f"{first.summary.name} and {other.summary.name} cannot be paired, since they were measured on "
                f"different {env} tasks: {reason}. `ratchet eval` measures any agent on the tasks that you set."
            )
    if common := sorted(set.intersection(*(set(row[env]) for run in runs for row in run.success))):
        return common
    raise RatchetError(f"Faults have left no {env} task that was played after every stage of these runs.")


def _why_not_the_same_tasks(one: MeasuredRun, other: MeasuredRun, env: str) -> str | None:
    if one.summary.split != other.summary.split:
        return f"{one.summary.split} against {other.summary.split}"
    if one.summary.data[env] != other.summary.data[env]:
        return f"{one.summary.data[env]} data against {other.summary.data[env]}"
    if one.identity["inputs"][env]["data"] != other.identity["inputs"][env]["data"]:
        return "the data's files differ"
    if (count := one.planned_tasks(env)) != other.planned_tasks(env):
        return f"{count} against {other.planned_tasks(env)}"
    played = {task for run in (one, other) for row in run.success for task in row[env]}
    return "their ids differ" if len(played) > count else None


def _notes(
    baseline: Arm, arm: Arm, pairs: Sequence[tuple[MeasuredRun, MeasuredRun]], tasks: dict[str, list[str]]
) -> Iterator[str]:
    both = f"{baseline.name} and {arm.name}"
    if len(pairs) < max(len(baseline.runs), len(arm.runs)):
        yield f"{both} are paired on the seeds that both have: {', '.join(str(run.seed) for run, _ in pairs)}."
    for theirs, ours in pairs:
        if theirs.identity["evaluation"]["temperature"] != ours.identity["evaluation"]["temperature"]:
            yield f"{both} differ in evaluation.temperature."
        if edited := [name for name, own in ours.own_files.items() if not own & theirs.own_files.get(name, own)]:
            yield f"{both} were measured with different versions of {', '.join(sorted(edited)[:8])}."
        for env, common in tasks.items():
            if lost := ours.planned_tasks(env) - len(common):
                yield f"{lost} of the {env} tasks are left out for {both}, since faults took their episodes."
            if theirs.identity["inputs"][env]["code"] != ours.identity["inputs"][env]["code"]:
                yield f"{both} were measured with different code of {env}."
            settings = theirs.identity["envs"][env], ours.identity["envs"][env]
            for key in sorted(settings[0].keys() & settings[1].keys()):
                if settings[0][key] != settings[1][key] and key not in _IGNORED_KEYS:
                    yield f"{both} differ in envs.{env}.{key}."
