"""Holds the fast sampler and learner to the model's own forward pass, which takes one whole row at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ratchet.bench.gpu.subject import Batch, Record, Subject, rows_of_replies
from ratchet.models.learning.predictor import Predictor
from ratchet.models.policy import Policy
from ratchet.models.sampling.sampler import TorchSampler
from ratchet.training.samples import Row

_LAYERS = 4
# A fast path may be this many times as far from float32 as the plain path is in the same precision.
_ALLOWED_FACTOR = 2.5
_FLOAT32_ERROR = 1e-4


@dataclass(frozen=True)
class _PathReading:
    log_probs: Tensor
    gradient: Tensor
    """The gradient of the sum of those log-probabilities."""


def check_paths(subject: Subject) -> Iterator[Record]:
    batch = Batch(1, 2, 2, 4) if subject.is_toy else Batch(3, 4, 3, 24)
    for in_full in (False, True):
        policy = subject.policy(subject.config(in_full, _LAYERS))
        rounds, sampler = subject.rounds(policy.codec, batch), TorchSampler(policy)
        replies = [reply for requests in rounds for reply in sampler.sample(requests, 1.0)]
        sampler.reset()
        rows = rows_of_replies(rounds, [reply.tokens for reply in replies])
        sampled = torch.tensor([value for reply in replies for value in reply.log_probs])
        fast, plain = _fast(policy, rows), _plain(policy, rows)
        exact = _plain(subject.policy(subject.config(in_full, _LAYERS, precision="float32")), rows)
        errors = {
            "sampler": [(one - exact.log_probs).abs().mean() for one in (sampled, plain.log_probs)],
            "learner": [(one.log_probs - exact.log_probs).abs().mean() for one in (fast, plain)],
            "gradient": [(one.gradient - exact.gradient).norm() / exact.gradient.norm() for one in (fast, plain)],
        }
        for name, (error, plain_error) in errors.items():
            yield {
                "of": name,
                "lora": not in_full,
                "error": error.item(),
                "plain_error": plain_error.item(),
                "passed": bool(error <= _ALLOWED_FACTOR * plain_error + _FLOAT32_ERROR),
            }


def _fast(policy: Policy, rows: Sequence[Row]) -> _PathReading:
    predictor = Predictor(policy)
    by_row: dict[int, Tensor] = {}
    with predictor.running():
        for members in predictor.cutter.cutting(rows)(policy.settings.microbatch_tokens):
            log_probs = predictor([rows[number] for number in members]).log_probs
            log_probs.sum().backward()
            by_row |= dict(zip(members, log_probs.split([len(rows[one].positions) for one in members]), strict=True))
    return _reading(policy, [by_row[number] for number in range(len(rows))])


def _plain(policy: Policy, rows: Sequence[Row]) -> _PathReading:
    by_row = []
    for row in rows:
        tokens, places = (torch.tensor(values, device=policy.device) for values in (row.tokens, row.positions))
        with policy.autocast():
            logits = policy.model(input_ids=tokens[None], logits_to_keep=places - 1, use_cache=False).logits[0]
        by_row.append(logits.float().log_softmax(-1).gather(-1, tokens[places, None])[:, 0])
        by_row[-1].sum().backward()
    return _reading(policy, by_row)


def _reading(policy: Policy, by_row: Sequence[Tensor]) -> _PathReading:
    gradient = torch.cat([weight.grad.flatten() for weight in policy.trainable().values() if weight.grad is not None])
    policy.model.zero_grad()
    return _PathReading(torch.cat(list(by_row)).detach().cpu(), gradient)
