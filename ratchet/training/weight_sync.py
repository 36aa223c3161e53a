"""A sampler with weights of its own, kept in step with the learner."""

import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from operator import sub
from pathlib import Path
from statistics import fmean

from ratchet.common.errors import RatchetError
from ratchet.episodes import Reply, Turn
from ratchet.prompts.codec import Codec
from ratchet.storage.disk import explaining_full_disk
from ratchet.training.ports import NEIGHBOURS, Learner, Replica, Request
from ratchet.training.samples import rows_of

_PROBE_TEXT, _PROBE_TOKENS = "You are in a room. What do you do next?", 8
_PROBE_EVERY = 2


class SyncedSampler:
    """Before it samples, loads the learner's weights if they have changed. They pass through `scratch` on disk."""

    submit = None

    def __init__(self, replica: Replica, learner: Learner, codec: Codec, scratch: Path, tolerance: float) -> None:
        self.width = replica.width
        self._replica, self._learner, self._scratch, self._tolerance = replica, learner, scratch, tolerance
        self._probe = (*codec.opening, *codec.encode(_PROBE_TEXT), *codec.to_reply)
        self._loaded = learner.weights_version
        self._is_checked = self._is_frozen = False

    def sample(self, requests: Sequence[Request], temperature: float) -> list[Reply]:
        if not self._is_frozen:
            self._sync()
        return self._replica.sample(requests, temperature)

    def prefill_share(self) -> float:
        return self._replica.prefill_share()

    def reset(self) -> None:
        self._replica.reset()

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Load the learner's current weights, and keep sampling from them in the block while the learner updates."""
        self._sync()
        self._is_frozen = True
        try:
            yield
        finally:
            self._is_frozen = False

    def _sync(self) -> None:
        if self._loaded != (version := self._learner.weights_version):
            with explaining_full_disk(self._scratch):
                self._learner.save_model(self._scratch / str(version))
            self._replica.load_weights(self._scratch / str(version))
            # The old folder is deleted only now, since an engine may reread an adapter for as long as it serves it.
            shutil.rmtree(self._scratch / str(self._loaded), ignore_errors=True)
            self._loaded, self._is_checked = version, False
        if not self._is_checked:
            self._check()
            self._is_checked = True

    def _check(self) -> None:
        """Check that the sampler's log-probabilities match the learner's, since an engine can keep stale weights."""
        requests = [
            Request(slot, self._probe, None, _PROBE_TOKENS, slot) for slot in range(0, self.width, _PROBE_EVERY)
        ]
        replies = self._replica.sample(requests, 1.0)
        self._replica.reset()
        rows = [row for reply in replies for row in rows_of([Turn("", self._probe, reply, None)], 1.0)]
        # Each block of NEIGHBOURS slots is checked alone, or up-to-date samplers would hide a stale one.
        gaps: dict[int, list[float]] = defaultdict(list)
        for request, row, scores in zip(requests, rows, self._learner.score(rows), strict=True):
            gaps[request.slot // NEIGHBOURS] += map(abs, map(sub, row.sampled_log_probs, scores))
        if wide := [gap for gap in map(fmean, gaps.values()) if not gap <= self._tolerance]:
            raise RatchetError(
                f"After taking the learner's weights, a sampler's log-probabilities are {max(wide):.2g} from the "
                f"learner's on average, and engines.sync_tolerance allows {self._tolerance:g}. It may be serving other "
                "weights."
            )
