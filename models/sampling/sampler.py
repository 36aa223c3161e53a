"""Samples replies in batches. A finished reply costs nothing more, and forced tokens are fed in bulk."""

import math
import time
from collections.abc import Iterable, Mapping, Sequence

import torch
from torch import Tensor

from ratchet.common.errors import RatchetError
from ratchet.episodes import Reply
from ratchet.models import distribution
from ratchet.models.memory_errors import out_of_memory_as
from ratchet.models.policy import Policy
from ratchet.models.sampling.decoders import best_decoder
from ratchet.models.sampling.drafts import OUTPUT_IS_NAN, ReplyDraft
from ratchet.prompts.codec import Tokens
from ratchet.training.ports import Request


class TorchSampler:
    submit = None

    def __init__(self, policy: Policy) -> None:
        self.width = policy.settings.sampler_width
        self._policy = policy
        self._decoder = best_decoder(policy)
        self._prefill_seconds = self._seconds = 0.0
        self._narrows = distribution.is_worth_narrowing(policy.config.vocab_size)

    def reset(self) -> None:
        self._decoder.reset()
        self._prefill_seconds = self._seconds = 0.0

    def prefill_share(self) -> float:
        return self._prefill_seconds / self._seconds if self._seconds else 0.0

    @torch.inference_mode()
    def sample(self, requests: Sequence[Request], temperature: float) -> list[Reply]:
        drafts = [ReplyDraft(request, self._policy.codec) for request in requests]
        started, prefilled = time.perf_counter(), None
        # For each slot, how many tokens of its reply the decoder has been given.
        fed: dict[int, int] = {}
        with out_of_memory_as("The sampler ran out of memory. Lower model.sampler_width or model.microbatch_tokens."):
            while unfinished := [draft for draft in drafts if not draft.finished]:
                masks: Sequence[Tokens | None] = [draft.allowed for draft in unfinished]
                candidates: Sequence[int] = ()
                if self._narrows and all(masks):
                    candidates, masks = distribution.narrowed([mask for mask in masks if mask])
                logits = self._next_logits(unfinished, fed, candidates)
                fed = {draft.request.slot: len(draft.tokens) for draft in unfinished}
                chosen = _choose(unfinished, logits, masks, temperature)
                for draft, (token, log_prob) in zip(unfinished, chosen, strict=True):
                    draft.take(candidates[token] if candidates else token, log_prob)
                prefilled = prefilled or time.perf_counter()
        self._prefill_seconds += (prefilled or started) - started
        self._seconds += time.perf_counter() - started
        return [draft.reply() for draft in drafts]

    def _next_logits(self, drafts: Sequence[ReplyDraft], fed: Mapping[int, int], only: Sequence[int]) -> Tensor:
        slots = [draft.request.slot for draft in drafts]
        if fed:
            return self._decoder.extend(slots, [draft.tokens[fed[draft.request.slot] :] for draft in drafts], only)
        return self._decoder.next_logits(slots, [draft.request.prompt + tuple(draft.tokens) for draft in drafts], only)


def _choose(
    drafts: Sequence[ReplyDraft], logits: Tensor, masks: Sequence[Tokens | None], temperature: float
) -> Iterable[tuple[int, float]]:
    """Return each draft's next token, with its log-probability."""
    log_probs = distribution.log_distribution(logits, masks, temperature or 1.0)
    if temperature:
        tokens = distribution.drawn(log_probs, [1 - draft.rng.random() for draft in drafts])
    else:
        tokens = log_probs.argmax(-1, keepdim=True)
    chosen = log_probs.gather(-1, tokens)[:, 0].tolist()
    # One NaN among a line's logits makes all of its log-probabilities NaN.
    if any(map(math.isnan, chosen)):
        raise RatchetError(OUTPUT_IS_NAN)
    return zip(tokens[:, 0].tolist(), chosen, strict=True)
