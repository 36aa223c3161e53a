"""SLIM beside its baselines on one environment, over several seeds, with its decisions scored against the truth.

In a workspace: python PATH/TO/skill_lifecycle.py [key=value]... [--seeds 0 1 2] [--arms none sound:slim empty:slim]
An arm is `none`, or a starting bank and a method, as in `corrupted:leave_one_out`. Training is plain GRPO.
Results are stored as a run's are, so seeds can be shared out between processes and then summed up by one more call.
"""

# ruff: noqa: E402
import argparse
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from ratchet.common.process_setup import take_over_process

# The libraries read these switches as they are imported.
take_over_process()

from retention import with_interval
from skill_truth import MATTERS, WHOLE_BANK, Truth, read_truths

from ratchet.config.loading import DEFAULT_PROFILE, load_config
from ratchet.config.schema import Config
from ratchet.config.workspace import Workspace
from ratchet.results.history import read_history
from ratchet.skills.bank import Skill
from ratchet.tasks.graph.results import Results
from ratchet.tasks.graph.runner import Runner
from ratchet.tasks.graph.wiring import Graph
from ratchet.tasks.runtime.runtime import Runtime

STARTS = {"sound": "seed", "corrupted": "corrupted", "empty": "empty"}
METHODS: dict[str, dict[str, Any]] = {
    "slim": {"kind": "slim"},
    "leave_one_out": {"kind": "slim", "rule": "paper"},
    "no_retire": {"kind": "slim", "ablation": "no_retire"},
    "random_audit": {"kind": "slim", "ablation": "random_audit"},
    "static": {"kind": "static"},
    "accumulate": {"kind": "accumulate"},
    "withdraw": {"kind": "withdraw"},
}
ARMS = ["none", *(f"sound:{method}" for method in METHODS)]
ARMS += ["corrupted:slim", "corrupted:leave_one_out", "corrupted:static", "empty:slim"]
PLAIN_GRPO = [
    "method={backbone: {kind: grpo}, supervision: {kind: none}, credit: {kind: outcome}}",
    # This was the best rate on validation for GRPO with no skills.
    "train.learning_rate=2.5e-4",
]
CHECKPOINTS = (0, 20, 50)


@dataclass(frozen=True)
class Measured:
    success: float
    without_skills: float
    audit_share: float
    """The audits' episodes, as a percentage of the training episodes."""
    seconds: float
    active: list[int]
    skills: list[Skill]
    truths: Mapping[tuple[int, str], Truth]


def changes_for(arm: str, checkpoints: Sequence[int]) -> list[str]:
    if arm == "none":
        return ["method.retention.kind=none"]
    start, _, method = arm.partition(":")
    skills = (METHODS.get(method) or json.loads(method)) | {"start": STARTS[start]}
    watcher = {"kind": "skill_truth:TruthSettings", "at": list(checkpoints)}
    retention = watcher if checkpoints and method == "slim" else {"kind": "none"}
    return [f"method.skills={json.dumps(skills)}", f"method.retention={json.dumps(retention)}"]


def measure(lender: Runtime, config: Config) -> Measured:
    with Runtime(lender.workspace, config, lender=lender) as runtime:
        graph, results = Graph(config), Results(runtime, Runner(runtime.workspace))
        evaluation = graph.evaluation(1, config.columns[0]).read(results)
        history, bank = read_history(results.folder(graph.stages[0])), results.snapshot(graph.agents[1]).read_bank()
    trained = config.stages[0].train.tasks * config.stages[0].train.group_size * len(history)
    return Measured(
        100 * evaluation.success,
        100 * (evaluation.without_skills or evaluation).success,
        100 * (sum(step["episodes"] for step in history) / trained - 1),
        sum(step["speed/seconds"] for step in history),
        [int(step.get("skills/active", 0)) for step in [history[0], *history[9::10]]],
        bank.skills,
        read_truths(history),
    )


def show_success(arm: str, runs: Sequence[Measured], others: Mapping[str, Sequence[Measured]]) -> None:
    curve = " ".join(f"{fmean(counts):.1f}" for counts in zip(*(run.active for run in runs), strict=True))
    print(f"{arm}: success {with_interval([run.success for run in runs])}, active {curve}")
    print(f"    audits add {fmean(run.audit_share for run in runs):.1f}% to the episodes")
    if not any(run.truths for run in runs):
        print(f"    training takes {fmean(run.seconds for run in runs):.0f} s")
    print(f"    less the same policy without skills: {with_interval([r.success - r.without_skills for r in runs])}")
    for name, theirs in others.items():
        gaps = [one.success - other.success for one, other in zip(runs, theirs, strict=True)]
        print(f"    less {name}: {with_interval(gaps)}")


def show_decisions(runs: Sequence[Measured], references: Sequence[Measured]) -> None:
    """Score the retirements of seed skills. `references` had the same base and bank, and measured them at the start."""
    seeded = [
        (run, skill, reference.truths.get((0, skill.id)))
        for run, reference in zip(runs, references, strict=True)
        for skill in run.skills
        if skill.provenance.stage is None
    ]
    for sign, did in ((-1, "harmed"), (0, "did neither"), (1, "helped")):
        retired = [not skill.active for _, skill, first in seeded if first and first.sign == sign]
        print(f"    retired {sum(retired)} of the {len(retired)} seed skills that {did} at the start")
    if last := [_last_truth(run, skill) for run, skill, _ in seeded if not skill.active and _last_truth(run, skill)]:
        gains = [100 * truth.contribution for truth in filter(None, last)]
        clear = sum(truth.sign == 1 for truth in filter(None, last))
        print(f"    the {len(gains)} retired ones added {with_interval(gains)} when they went;", end=" ")
        print(
            f"{sum(gain >= 100 * MATTERS for gain in gains)} measured {100 * MATTERS:.0f} or more, {clear} beyond noise"
        )


def show_truths(runs: Sequence[Measured], checkpoints: Sequence[int]) -> None:
    for step in checkpoints:
        found = [(name, one) for run in runs for (at, name), one in run.truths.items() if at == step]
        single = [one for name, one in found if name != WHOLE_BANK]
        whole = with_interval([100 * one.contribution for name, one in found if name == WHOLE_BANK])
        signs, pairs = [one.sign for one in single], sum(one.pairs for one in single)
        counts = f"{signs.count(1)} help and {signs.count(-1)} harm of {len(signs)}, by {pairs:,} pairs"
        print(f"    after {step} steps the bank adds {whole}, and {counts}")
    for origin, is_active in (("seed", True), ("written", True), ("written", False)):
        skills = [(run, skill) for run in runs for skill in run.skills if skill.active == is_active]
        last = [
            _last_truth(run, skill) for run, skill in skills if (origin == "written") == bool(skill.provenance.stage)
        ]
        if gains := [100 * truth.contribution for truth in last if truth]:
            print(
                f"    {len(gains)} {origin} skills {'stayed' if is_active else 'went'}, adding {with_interval(gains)}"
            )


def _last_truth(run: Measured, skill: Skill) -> Truth | None:
    steps = [step for step, name in run.truths if name == skill.id]
    return run.truths[max(steps), skill.id] if steps else None


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2, 3, 4])
    parser.add_argument("--arms", nargs="+", default=ARMS)
    parser.add_argument("--truth-at", nargs="*", type=int, default=CHECKPOINTS)
    given, workspace = parser.parse_args(), Workspace.find(Path())
    shared = ["stages=[{env: alfworld}]", *PLAIN_GRPO, "envs.alfworld.evaluation_samples=3", *given.settings]
    runs: dict[str, list[Measured]] = {arm: [] for arm in given.arms}
    with Runtime(workspace, load_config(workspace.root, DEFAULT_PROFILE, shared)) as lender:
        for seed in given.seeds:
            for arm, own in runs.items():
                changes = [*shared, f"seed={seed}", *changes_for(arm, given.truth_at)]
                own.append(measure(lender, load_config(workspace.root, DEFAULT_PROFILE, changes)))
                print(f"seed {seed} {arm}: {own[-1].success:.1f}, active {own[-1].active}", flush=True)
    for arm, own in runs.items():
        show_success(arm, own, {name: runs[name] for name in ("none", "sound:slim") if name in runs and name != arm})
        reference = runs.get(f"{arm.partition(':')[0]}:slim")
        if reference and given.truth_at:
            show_decisions(own, reference)
        if own is reference:
            show_truths(own, given.truth_at)


if __name__ == "__main__":
    main()
