"""A model that is only asked, and never trained. It has no optimiser, and on a GPU its weights are bfloat16."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from ratchet.config.model import ModelSettings
from ratchet.models.gpu_pool import empty_pool
from ratchet.models.layouts import Banded, Padded
from ratchet.models.learning.predictor import MOST_LOGITS, Predictor
from ratchet.models.memory_errors import out_of_memory_as
from ratchet.models.policy import Policy
from ratchet.models.rope import joined
from ratchet.models.sampling.sampler import TorchSampler
from ratchet.training.ports import ScoredDocument
from ratchet.training.samples import Row, TopTokens

_TOO_LARGE = "The model ran out of memory while it scored text. Lower model.microbatch_tokens."
_NEEDS_ONE_DEVICE = (
    "Probes and the anchor need the whole model on one device, and it does not fit. To train without them, "
    "set method.retention.anchor to null and probes to [{kind: own_text, samples: 0}]."
)


class TorchFrozenModel(TorchSampler):
    def __init__(self, source: Path | str, settings: ModelSettings) -> None:
        policy = Policy.load(source, settings, training=False, on_device=False)
        with out_of_memory_as(_NEEDS_ONE_DEVICE):
            policy.model.to(policy.device)
        super().__init__(policy)
        self.codec, self._predictor = self._policy.codec, Predictor(self._policy)

    def close(self) -> None:
        """Give the GPU's memory back, since vLLM may be about to claim its share of it."""
        del self._policy, self._predictor, self._decoder
        empty_pool(with_garbage=True)

    @torch.no_grad()
    def score(self, rows: Sequence[Row]) -> list[list[float]]:
        owners, pieces = self._policy.bands.pieces(rows)
        scores: dict[int, list[float]] = {}
        with self._predictor.running(), out_of_memory_as(_TOO_LARGE):
            for members in self._predictor.cutter.cutting(pieces)(self._policy.settings.microbatch_tokens):
                values = iter(self._predictor([pieces[number] for number in members]).log_probs.tolist())
                scores |= {number: list(islice(values, len(pieces[number].positions))) for number in members}
        return joined(len(rows), owners, scores)

    @torch.no_grad()
    def top_tokens(self, rows: Sequence[Row], count: int) -> list[TopTokens]:
        owners, pieces = self._policy.bands.pieces(rows)
        with out_of_memory_as(_TOO_LARGE):
            found = {n: [top] for n, top in self._top_tokens(pieces, min(count, self._policy.config.vocab_size))}
        return [
            TopTokens(np.concatenate([top.tokens for top in tops]), np.concatenate([top.log_probs for top in tops]))
            for tops in joined(len(rows), owners, found)
        ]

    def _top_tokens(self, rows: Sequence[Row], count: int) -> Iterator[tuple[int, TopTokens]]:
        policy, layout = self._policy, Banded(Padded(), self._policy.bands)
        most_tokens = min(policy.settings.microbatch_tokens, MOST_LOGITS // policy.config.vocab_size)
        for members in layout.cutting(rows)(most_tokens):
            laid_out = layout.lay_out([rows[number] for number in members], policy.device)
            logits = policy.logits_at(laid_out.sources, laid_out.arguments | {"use_cache": False})[0]
            log_probs, tokens = logits.log_softmax(-1).topk(count)
            together, first = TopTokens(tokens.int().cpu().numpy(), log_probs.cpu().numpy()), 0
            for number in members:
                yield number, together.at(slice(first, first := first + len(rows[number].positions)))

    def lm_eval(self, task: str, folder: Path | None, limit: int | None, shots: int | None) -> list[ScoredDocument]:
        from ratchet.models.lm_eval_bridge import run_lm_eval

        with out_of_memory_as(_TOO_LARGE):
            return run_lm_eval(self._policy, task, folder, limit, shots)
