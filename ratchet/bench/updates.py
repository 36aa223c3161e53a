"""One optimiser step on the same rows, by Ratchet's learner and by the padded one."""

from collections.abc import Sequence
from itertools import pairwise, takewhile
from operator import eq

from ratchet.bench.padded import PaddedLearner
from ratchet.bench.timing import Side, Timing
from ratchet.bench.workload import Workload, expert_episodes, seed_skills
from ratchet.config.model import ModelSettings
from ratchet.models.learning.learner import TorchLearner
from ratchet.models.policy import Policy
from ratchet.prompts.settings import PromptSettings
from ratchet.training.imitation import demonstration_rows, imitation_samples
from ratchet.training.ports import Learner
from ratchet.training.samples import Row

_TASKS = 2
# On a CPU more rows at once are no faster. They only add padding and memory.
_PADDED_ROWS = 2


def shared_prefix_update(workload: Workload) -> Timing:
    size, env = workload.size, workload.alfworld()
    policy, rows = Policy.load(workload.source_of(size.lora_model), ModelSettings(device="cpu")), []
    for task, demonstration in expert_episodes(env, _TASKS):
        turns = demonstration_rows(policy.codec, PromptSettings(), env, task, demonstration, seed_skills(env, task))
        rows += turns[-size.update_rows // _TASKS :]
    ours = timed_update(TorchLearner(policy), rows)
    theirs = timed_update(PaddedLearner(policy.model, _PADDED_ROWS), rows)
    measured = (
        f"one update of {size.lora_model} on {len(rows)} `window` rows of {_TASKS} tasks with the seed skills: "
        f"{sum(len(row.tokens) for row in rows):,} tokens, of which {distinct_tokens(rows):,} are in no earlier prefix"
    )
    return Timing(measured, workload.data.origin, ours, theirs, tolerance=1e-3)


def timed_update(learner: Learner | PaddedLearner, rows: Sequence[Row]) -> Side:
    """Time one update. The learning rate is 0, so that the next learner starts from the same weights."""
    side, short = Side(), Row(rows[0].tokens[:8], 1.0, (7,), (None,), (0.0,), (0,))
    # The first step also allocates the optimiser's state.
    learner.update([imitation_samples([short], normaliser=1)], 0.0)
    samples = imitation_samples(rows, normaliser=1)
    with side.timed():
        metrics = learner.update([samples], 0.0)
    side.count(loss=metrics["loss/total"], gradient_norm=metrics["gradient_norm"])
    return side


def distinct_tokens(rows: Sequence[Row]) -> int:
    """How many tokens are left once every shared prefix is counted once."""
    ordered = sorted(row.tokens for row in rows)
    shared = sum(1 for pair in pairwise(ordered) for _ in takewhile(bool, map(eq, *pair)))
    return sum(map(len, ordered)) - shared
