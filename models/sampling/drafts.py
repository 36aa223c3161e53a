"""A reply in the making: which tokens may come next, which are forced, and when it ends. Every sampler uses it."""

import random

from ratchet.episodes import Reply
from ratchet.prompts.choices import ChoiceMask
from ratchet.prompts.codec import Codec, Tokens
from ratchet.training.ports import Request

OUTPUT_IS_NAN = "The model's output is NaN: its weights are damaged. Lower train.learning_rate."


class ReplyDraft:
    def __init__(self, request: Request, codec: Codec) -> None:
        self.request, self._codec, self._stops = request, codec, codec.stops
        # Each reply has its own generator, so that it does not depend on what else is in the batch.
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
        if self.request.stop_texts:
            self.finished = self.finished or any(map(self._ends_with, self.request.stop_texts))
        if self._mask and self.allowed:
            self._masks.append(self.allowed)
            self._mask.take(token)
            self.allowed = None if self.finished else self._mask.allowed()

    def _ends_with(self, text: str) -> bool:
        # A token has at least one byte, and the first of those that are decoded may lose its space.
        return text in self._codec.decode(self.tokens[-len(text.encode(errors="replace")) - 1 :])

    def reply(self) -> Reply:
        return Reply(tuple(self.tokens), tuple(self._log_probs), tuple(self._masks) if self._mask else None)
