"""Times the sampling and the update of one whole GRPO step at the size of the profile `gpu`."""

import time
from collections.abc import Iterator
from dataclasses import replace

from ratchet.bench.gpu.subject import Batch, Record, Subject, grpo_samples
from ratchet.bench.updates import distinct_tokens
from ratchet.common.seeds import generator, shuffled
from ratchet.episodes import Turn
from ratchet.models.learning.learner import TorchLearner
from ratchet.models.sampling.sampler import TorchSampler
from ratchet.training.loop import minibatches
from ratchet.training.samples import rows_of

# A random model never ends a reply, so lengths are drawn. This gives a median of 90 tokens and a mean of 100.
_LOG_LENGTH, _LOG_SPREAD = 4.5, 0.45


def time_step(subject: Subject) -> Iterator[Record]:
    """Every episode lasts to the limit of turns and every row has a gradient, which is the most that a step costs."""
    config = subject.config(subject.in_full)
    policy, train = subject.policy(config), config.stages[0].train
    whole = Batch(train.tasks, train.group_size, subject.env.settings.max_turns, config.prompt.max_reply_tokens)
    rounds = subject.rounds(policy.codec, Batch(1, 2, 2, 3) if subject.is_toy else whole)
    sampler, learner, lengths = TorchSampler(policy), TorchLearner(policy), generator("lengths")
    rows, started = [], time.perf_counter()
    for first in range(0, len(rounds[0]), sampler.width):
        for requests in rounds:
            asked = [
                replace(
                    request,
                    slot=request.slot - first,
                    max_tokens=min(round(lengths.lognormvariate(_LOG_LENGTH, _LOG_SPREAD)), request.max_tokens),
                )
                for request in requests
                if 0 <= request.slot - first < sampler.width
            ]
            for request, reply in zip(asked, sampler.sample(asked, 1.0), strict=True):
                rows += rows_of([Turn("", request.prompt, reply, None)], 1.0)
    seconds, share = time.perf_counter() - started, sampler.prefill_share()
    sampler.reset()
    replied = sum(len(row.positions) for row in rows)
    yield {
        "of": "rollout",
        "prefill_seconds": share * seconds,
        "decode_seconds": (1 - share) * seconds,
        "tokens": replied,
    }
    batches = minibatches(shuffled(grpo_samples(rows), "rows"), train.minibatch_rows)
    started = time.perf_counter()
    metrics = learner.update(batches, train.learning_rate)
    yield {
        "of": "update",
        "seconds": time.perf_counter() - started,
        "rows": len(rows),
        "tokens": sum(len(row.tokens) for row in rows),
        "distinct_tokens": sum(distinct_tokens([sample.row for sample in batch]) for batch in batches),
        "sampler_gap": metrics.get("sampler_gap", 0.0),
    }
