"""Samples replies in batches. A finished reply costs nothing more, and forced tokens are fed in bulk."""

import random
from collections.abc import Sequence

import torch

from ratchet.episodes import Reply
from ratchet.errors import RatchetError
from ratchet.models.decoders import best_decoder
from ratchet.models.distribution import log_distribution
from ratchet.models.policy import Policy
from ratchet.prompts.choices import ChoiceMask
from ratchet.prompts.codec import Tokens
from ratchet.training.ports import Request


class _Draft:
    def __init__(self, request: Request, stops: frozenset[int]) -> None:
        self.request, self._stops = request, stops
        # Its own generator, so that a reply does not depend on what else is in the batch.
        self.rng = random.Random(request.seed)
        self.tokens: list[int] = []
        self._log_probs: list[float] = []
        self._mask = None if request.choices is None else ChoiceMask(request.choices)
        self._masks: list[Tokens] = []
        self.allowed = self._mask.allowed() if self._mask else None
        self.finished = False
        self._take_forced()

    def take(self, token: int, log_prob: float) -> None:
        self._append(token, log_prob)
        self._take_forced()

    def _take_forced(self) -> None:
        while not self.finished and self.allowed and len(self.allowed) == 1:
            self._append(self.allowed[0], 0.0)

    def _append(self, token: int, log_prob: float) -> None:
        self.tokens.append(token)
        self._log_probs.append(log_prob)
        self.finished = token in self._stops or (not self._mask and len(self.tokens) >= self.request.max_tokens)
        if self._mask and self.allowed:
            self._masks.append(self.allowed)
            self._mask.take(token)
            self.allowed = None if self.finished else self._mask.allowed()

    def reply(self) -> Reply:
        return Reply(tuple(self.tokens), tuple(self._log_probs), tuple(self._masks) if self._mask else None)


class TorchSampler:
    @torch.no_grad()
    def __init__(self, policy: Policy) -> None:
        self.width = policy.settings.sampler_width
        self._stops = policy.codec.stops
        self._decoder = best_decoder(policy)

    def reset(self) -> None:
        self._decoder.reset()

    @torch.inference_mode()
    def sample(self, requests: Sequence[Request], temperature: float) -> list[Reply]:
        drafts = [_Draft(request, self._stops) for request in requests]
        while unfinished := [draft for draft in drafts if not draft.finished]:
            logits = self._decoder.next_logits(
                [draft.request.slot for draft in unfinished],
                [(*draft.request.prompt, *draft.tokens) for draft in unfinished],
            )
            log_probs = log_distribution(logits, [draft.allowed for draft in unfinished], temperature or 1.0)
            if log_probs.isnan().any():
                raise RatchetError("The model's output is NaN: its weights are damaged. Lower train.learning_rate.")
            if temperature:
                cumulative = log_probs.exp().cumsum(-1)
                # In (0, 1], so that the first token to reach the draw never has probability 0.
                draws = cumulative.new_tensor([[1 - draft.rng.random()] for draft in unfinished])
                tokens = torch.searchsorted(cumulative, draws * cumulative[:, -1:])
                # A parallel sum may round upwards across a forbidden token.
                tokens = torch.where(log_probs.gather(-1, tokens) < -1e6, log_probs.argmax(-1, keepdim=True), tokens)
            else:
                tokens = log_probs.argmax(-1, keepdim=True)
            chosen = zip(tokens[:, 0].tolist(), log_probs.gather(-1, tokens)[:, 0].tolist(), strict=True)
            for draft, (token, log_prob) in zip(unfinished, chosen, strict=True):
                draft.take(token, log_prob)
        return [draft.reply() for draft in drafts]
