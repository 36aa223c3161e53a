"""Whether skills reach a policy: the same ALFWorld episodes with no skills, the seed bank, and that bank corrupted.

In a workspace: python PATH/TO/skill_reading.py [key=value]...
The policy is the pocket base, or the model that `model.name` gives.
"""

# ruff: noqa: E402
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from scipy.stats import bootstrap

from ratchet.common.process_setup import take_over_process

# The libraries read these switches as they are imported.
take_over_process()

from ratchet.config.loading import DEFAULT_PROFILE, load_config
from ratchet.config.workspace import Workspace
from ratchet.models.policy import Policy
from ratchet.models.sampling.sampler import TorchSampler
from ratchet.skills.bank import Bank, RetrievalSettings
from ratchet.skills.seeding import corrupted, starting_skills
from ratchet.tasks.graph.results import Results
from ratchet.tasks.graph.runner import Runner
from ratchet.tasks.graph.wiring import Graph
from ratchet.tasks.runtime.runtime import Runtime
from ratchet.training.evaluation import Evaluation, evaluate
from ratchet.training.rollout import PromptedPolicy

ENV = "alfworld"


def arms(workspace: Workspace, settings: Sequence[str]) -> dict[str, Evaluation]:
    config, seed_bank = load_config(workspace.root, DEFAULT_PROFILE, settings), workspace.seed_bank(ENV)
    assert seed_bank
    true = starting_skills(seed_bank, ENV)
    with Runtime(workspace, config) as runtime:
        base = Results(runtime, Runner(workspace)).snapshot(Graph(config).agents[0])
        policy = Policy.load(base.model, config.model, training=False)
        agent = PromptedPolicy(policy.codec, TorchSampler(policy), config.prompt)
        played = {}
        for name, skills in (("true", true), ("corrupted", corrupted(true, 1, config.seed))):
            library = runtime.library(Bank(retrieval={ENV: RetrievalSettings()}, skills=skills), ENV)
            how = (config.evaluation.split, config.evaluation.temperature, config.seed)
            played[name] = evaluate(agent, runtime.env(ENV), *how, library.lines_for)
    assert played["true"].without_skills
    return {"none": played["true"].without_skills} | played


def paired_difference(first: Evaluation, second: Evaluation) -> tuple[float, float, float]:
    """The mean and its 95% interval. Tasks are resampled, since the episodes of one task are not independent."""
    by_task: dict[str, list[int]] = {}
    for one, other in zip(first.outcomes, second.outcomes, strict=True):
        by_task.setdefault(one.task, []).append(one.success - other.success)
    means = np.array([np.mean(differences) for differences in by_task.values()])
    low, high = bootstrap((means,), np.mean, n_resamples=10_000, method="percentile", rng=0).confidence_interval
    return float(means.mean()), float(low), float(high)


def show(played: Mapping[str, Evaluation]) -> None:
    successes = ", ".join(f"{name} {arm.success:.1%}" for name, arm in played.items())
    print(f"Success over {len(played['none'].outcomes)} episodes: {successes}")
    for first, second in (("true", "none"), ("corrupted", "none"), ("true", "corrupted")):
        mean, low, high = (100 * part for part in paired_difference(played[first], played[second]))
        print(f"{first} − {second}: {mean:+.1f} points (95% interval {low:+.1f} to {high:+.1f})")


if __name__ == "__main__":
    show(arms(Workspace.find(Path()), sys.argv[1:]))
