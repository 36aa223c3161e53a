"""Checks that samplers give the right log-probabilities, since an engine can accept weights and keep old ones."""

from collections.abc import Callable, Sequence
from itertools import count
from statistics import fmean

from ratchet.common.errors import RatchetError
from ratchet.episodes import Reply, Turn
from ratchet.prompts.codec import Codec
from ratchet.training.ports import Replica, Request
from ratchet.training.sampler_pool import SamplerPool
from ratchet.training.samples import Row, rows_of

_TEXT = "You are in a room. What do you do next?"
_REPLIES, _REPLY_TOKENS = 8, 8
_TOKENS_TO_BE_SURE = 1024


class SyncCheck:
    def __init__(self, score: Callable[[Sequence[Row]], list[list[float]]], codec: Codec, tolerance: float) -> None:
        """`score` is that of the learner, or of a frozen model, whose weights the samplers should have."""
        self._score, self._tolerance, self._seeds = score, tolerance, count()
        self._prompt = (*codec.opening, *codec.encode(_TEXT), *codec.to_reply)

    def run(self, pool: SamplerPool) -> None:
        """Each sampler is judged alone, or those that are up to date would hide a stale one."""
        requests = self._requests(pool.width)
        answers = pool.each(lambda replica: replica.sample(requests, 1.0))
        for replica, replies in zip(pool.replicas, answers, strict=True):
            if not fmean(self._gaps(replies)) <= self._tolerance:
                self._ask_again(replica)
        pool.reset()

    def _ask_again(self, replica: Replica) -> None:
        """In bfloat16, rounding alone lifts the mean of a few tokens over the tolerance now and then."""
        gaps: list[float] = []
        while len(gaps) < _TOKENS_TO_BE_SURE:
            gaps += self._gaps(replica.sample(self._requests(replica.width), 1.0))
        if not (gap := fmean(gaps)) <= self._tolerance:
            raise RatchetError(
                f"After taking new weights, a sampler's log-probabilities are {gap:.2g} from those of the weights "
                f"on average over {len(gaps):,} tokens, and engines.sync_tolerance allows {self._tolerance:g}. It may "
                "be serving other weights."
            )

    def _requests(self, width: int) -> list[Request]:
        slots = range(min(_REPLIES, width))
        return [Request(slot, self._prompt, None, _REPLY_TOKENS, next(self._seeds)) for slot in slots]

    def _gaps(self, replies: Sequence[Reply]) -> list[float]:
        rows = [row for reply in replies for row in rows_of([Turn("", self._prompt, reply, None)], 1.0)]
        return [
            abs(sampled - scored)
            for row, scores in zip(rows, self._score(rows), strict=True)
            for sampled, scored in zip(row.sampled_log_probs, scores, strict=True)
        ]
