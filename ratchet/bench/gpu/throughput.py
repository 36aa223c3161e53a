"""Rollout and update throughput, against padded `generate` and padded training."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import torch

from ratchet.bench.gpu.subject import Batch, Record, Rounds, Subject, release_memory, rows_of_replies
from ratchet.bench.padded import PaddedLearner, generate
from ratchet.bench.timing import Side, Timing, median_timing
from ratchet.bench.updates import distinct_tokens, timed_update
from ratchet.models.learning.learner import TorchLearner
from ratchet.models.policy import Policy
from ratchet.models.sampling.sampler import TorchSampler
from ratchet.prompts.codec import Tokens
from ratchet.training.ports import Request
from ratchet.training.samples import Row

_UPDATE_ROWS = 256
Sample = Callable[[Sequence[Request]], list[Tokens]]


def check_throughput(subject: Subject) -> Iterator[Record]:
    batch, repeats = (Batch(1, 2, 2, 3), 1) if subject.is_toy else (Batch(16, 8, 3, 64), 3)
    policy = subject.policy(subject.config(subject.in_full, gradient_checkpointing=True))
    rounds, sampler = subject.rounds(policy.codec, batch), TorchSampler(policy)
    model = {"parameters": policy.model.num_parameters(), "lora": not subject.in_full, "bfloat16": policy.bfloat16}

    def ours(requests: Sequence[Request]) -> list[Tokens]:
        return [reply.tokens for reply in sampler.sample(requests, 1.0)]

    def padded(requests: Sequence[Request]) -> list[Tokens]:
        # This is the usual autocast, which keeps its copies of the weights from one token to the next.
        with torch.autocast(policy.device.type, torch.bfloat16, enabled=policy.bfloat16):
            return generate(policy.model, policy.codec, requests)

    timings = []
    for _ in range(repeats):
        side, replies = _timed_rollout(ours, sampler.reset, rounds)
        timings.append(Timing("rollout", "sample", side, _timed_rollout(padded, lambda: None, rounds)[0], 0.05))
    yield _rates(median_timing(timings)) | model
    rows = rows_of_replies(rounds, replies)[-_UPDATE_ROWS:]
    updates = median_timing([_compare_updates(policy, rows) for _ in range(repeats)])
    yield _rates(updates) | {"distinct_tokens": distinct_tokens(rows)} | model


def _timed_rollout(sample: Sample, reset: Callable[[], None], rounds: Rounds) -> tuple[Side, list[Tokens]]:
    """Merging the adapter and capturing graphs are timed too, since every rollout does them again."""
    side = Side()
    sample([replace(rounds[0][0], max_tokens=2)])
    reset()
    release_memory()
    # Replies come back as lists, so the device has finished when the clock stops.
    with side.timed():
        replies = [reply for requests in rounds for reply in sample(requests)]
    reset()
    side.count(tokens=sum(map(len, replies)))
    return side, replies


def _compare_updates(policy: Policy, rows: Sequence[Row]) -> Timing:
    """Both sides have micro-batches of the same size, and both compute their layers twice."""
    ours = timed_update(TorchLearner(policy), rows)
    release_memory()
    rows_at_once = max(policy.settings.microbatch_tokens // max(len(row.tokens) for row in rows), 1)
    policy.model.gradient_checkpointing_enable({"use_reentrant": False})
    theirs = timed_update(PaddedLearner(policy.model.train(), rows_at_once, policy.bfloat16), rows)
    policy.model.eval().gradient_checkpointing_disable()
    release_memory()
    for side in (ours, theirs):
        side.count(tokens=sum(len(row.tokens) for row in rows))
    return Timing("update", "sample", ours, theirs, tolerance=0.1 if policy.bfloat16 else 1e-3)


def _rates(timing: Timing) -> Record:
    return {
        "of": timing.measured,
        "speedup": timing.speedup,
        "tokens": timing.ours.work["tokens"],
        "tokens_per_second": timing.ours.work["tokens"] / timing.ours.seconds,
        "padded_tokens_per_second": timing.theirs.work["tokens"] / timing.theirs.seconds,
    }
