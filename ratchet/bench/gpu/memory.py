"""Holds the dry run's estimate of memory to the real peak, with the longest rows that the settings allow."""

from collections.abc import Callable, Iterator

import torch

from ratchet.bench.gpu.subject import Record, Subject, grpo_samples, release_memory
from ratchet.common.seeds import generator
from ratchet.config.gpu_memory import CUDA_ITSELF, GB, MemoryEstimate, Parts
from ratchet.config.schema import Config
from ratchet.models.devices import pick_device, uses_bfloat16
from ratchet.models.learning.learner import TorchLearner
from ratchet.models.sampling.sampler import TorchSampler
from ratchet.models.shape import shape_of
from ratchet.training.ports import Request
from ratchet.training.samples import text_row

_DECODED_TOKENS = 3


def check_memory(subject: Subject) -> Iterator[Record]:
    device = pick_device(subject.device)
    if device.type != "cuda":
        yield {"skipped": "It needs a GPU."}
        return
    for in_full in (False, True):
        config = subject.config(in_full)
        size = torch.cuda.mem_get_info(device)[1]
        estimate = MemoryEstimate(config, shape_of(config.model), uses_bfloat16(config.model), size)
        if estimate.everything_fits:
            yield from ({"lora": not in_full} | record for record in _peaks(subject, config, estimate))
        else:
            yield {"lora": not in_full, "skipped": f"It is estimated at {estimate.gpus()[0].peak / GB:.1f} GB."}


def _peaks(subject: Subject, config: Config, estimate: MemoryEstimate) -> Iterator[Record]:
    policy, length = subject.policy(config), estimate.longest_row
    learner, sampler = TorchLearner(policy), TorchSampler(policy)
    count = max(config.model.sampler_width, 2 * config.model.microbatch_tokens // length + 2)
    texts = [tuple(generator(number).choices(range(256), k=length)) for number in range(count)]
    # Short rows fill a micro-batch to its last token, and the second micro-batch meets the gradients of the first.
    piece = min(length, config.model.microbatch_tokens // 16)
    rows = [text_row(text[: piece // 2], text[piece // 2 : piece + 1]) for text in texts[:32]]
    rows.append(text_row(texts[-1][: length // 2], texts[-1][length // 2 :]))
    requests = [Request(slot, text[:-_DECODED_TOKENS], None, _DECODED_TOKENS, slot) for slot, text in enumerate(texts)]

    def measured(phase: str, parts: Parts, work: Callable[[], object]) -> Record:
        release_memory()
        torch.cuda.reset_peak_memory_stats(policy.device)
        work()
        free, size = torch.cuda.mem_get_info(policy.device)
        peak, estimated = (
            torch.cuda.max_memory_allocated(policy.device),
            sum((estimate.learner_state() | parts).values()),
        )
        return {
            "of": phase,
            "estimated_gb": (estimated + CUDA_ITSELF) / GB,
            "tensors_gb": peak / GB,
            "reserved_gb": torch.cuda.max_memory_reserved(policy.device) / GB,
            # This is CUDA's own, and that of any other process on the GPU.
            "outside_gb": (outside := size - free - torch.cuda.memory_reserved(policy.device)) / GB,
            "passed": peak + min(outside, CUDA_ITSELF) <= estimated + CUDA_ITSELF,
        }

    # The first update allocates the optimiser's state and the KL reference.
    learner.update([grpo_samples(rows[:1])], 0.0)
    yield measured("update", estimate.update(), lambda: learner.update([grpo_samples(rows)], 0.0))
    yield measured("rollout", estimate.rollout(), lambda: sampler.sample(requests[: sampler.width], 1.0))
