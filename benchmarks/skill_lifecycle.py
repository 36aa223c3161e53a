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
from skill_truth import WHOLE_BANK, Truth, read_truths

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
ARMS += ["corrupted:slim", "corrupted:leave_one_out", "corrupted:static", "empty:slim", "empty:accumulate"]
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
    active: list[int]
    skills: list[Skill]
    truths: Mapping[tuple[int, str], Truth]


def changes_for(arm: str, checkpoints: Sequence[int]) -> list[str]:
    if arm == "none":
        return ["method.retention.kind=none"]
    start, _, method = arm.partition(":")
    skills = (METHODS.get(method) or json.loads(method)) | {"start": STARTS[start]}
    watcher = {"kind": "skill_truth:TruthSettings", "at": list(checkpoints) if method == "slim" else []}
    retention = watcher if checkpoints and method in ("slim", "leave_one_out") else {"kind": "none"}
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
        [int(step.get("skills/active", 0)) for step in [history[0], *history[9::10]]],
        bank.skills,
        read_truths(history),
    )


def show_success(arm: str, runs: Sequence[Measured], others: Mapping[str, Sequence[Measured]]) -> None:
    curve = " ".join(f"{fmean(counts):.1f}" for counts in zip(*(run.active for run in runs), strict=True))
    print(f"{arm}: success {with_interval([run.success for run in runs])}, active {curve}")
    print(f"    audits add {fmean(run.audit_share for run in runs):.1f}% to the episodes")
    print(f"    less the same policy without skills: {with_interval([r.success - r.without_skills for r in runs])}")
    for name, theirs in others.items():
        gaps = [one.success - other.success for one, other in zip(runs, theirs, strict=True)]
        print(f"    less {name}: {with_interval(gaps)}")


def show_decisions(runs: Sequence[Measured], references: Sequence[Measured]) -> None:
    """Score retirements of seed skills. `references` began with the same banks, and know the truth at the start."""
    harmful, helpful = [], []
    for run, reference in zip(runs, references, strict=True):
        truths = {place: one for place, one in reference.truths.items() if place[0] == 0} | dict(run.truths)
        for skill in (skill for skill in run.skills if skill.provenance.stage is None):
            signs = [truth.sign for (_, name), truth in sorted(truths.items()) if name == skill.id]
            harmful += [not skill.active] * (-1 in signs)
            # A skill that is retired once the policy has absorbed it is not retired wrongly.
            helpful += [not skill.active and signs[-1] == 1] * (1 in signs)
    print(f"    retired {sum(harmful)} of {len(harmful)} skills that harmed at some checkpoint")
    print(f"    retired {sum(helpful)} of {len(helpful)} skills that helped at some checkpoint while they still did")


def show_truths(runs: Sequence[Measured], checkpoints: Sequence[int]) -> None:
    for step in checkpoints:
        found = [(name, one) for run in runs for (at, name), one in run.truths.items() if at == step]
        single = [one for name, one in found if name != WHOLE_BANK]
        whole = with_interval([100 * one.contribution for name, one in found if name == WHOLE_BANK])
        signs, pairs = [one.sign for one in single], sum(one.pairs for one in single)
        counts = f"{signs.count(1)} help and {signs.count(-1)} harm of {len(signs)}, by {pairs:,} pairs"
        print(f"    after {step} steps the bank adds {whole}, and {counts}")
    written = [(run, skill) for run in runs for skill in run.skills if skill.provenance.stage]
    for fate, is_active in (("kept", True), ("retired", False)):
        last = [max(_of(run, skill))[1] for run, skill in written if skill.active == is_active and _of(run, skill)]
        if last:
            print(f"    {len(last)} written skills were {fate}, and last added {with_interval(last)}")


def _of(run: Measured, skill: Skill) -> list[tuple[int, float]]:
    return [(step, 100 * one.contribution) for (step, name), one in run.truths.items() if name == skill.id]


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
        if reference and any(run.truths for run in own):
            show_decisions(own, reference)
            show_truths(own, given.truth_at if own is reference else ())


if __name__ == "__main__":
    main()
