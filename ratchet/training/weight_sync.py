"""Samplers with weights of their own, kept in step with the learner."""

import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path

from ratchet.common.stopwatch import spending
from ratchet.episodes import Reply
from ratchet.prompts.codec import Codec
from ratchet.storage.disk import explaining_full_disk
from ratchet.training.ports import Request, SendingLearner, Submit
from ratchet.training.sampler_pool import SamplerPool
from ratchet.training.sync_check import SyncCheck


class SyncedSampler:
    """Before it samples, it wakes the samplers and gives them the learner's weights, if those have changed.

    Weights that cannot be streamed pass through the folder `scratch`.
    """

    def __init__(
        self, pool: SamplerPool, learner: SendingLearner, codec: Codec, scratch: Path, tolerance: float
    ) -> None:
        self.width, self.prefill_share, self.reset = pool.width, pool.prefill_share, pool.reset
        self._pool, self._learner, self._scratch = pool, learner, scratch
        self._check = SyncCheck(learner.score, codec, tolerance)
        self._loaded = learner.weights_version
        self._is_checked = self._is_frozen = self._is_awake = False

    @property
    def submit(self) -> Submit | None:
        return self._submit if self._pool.submit else None

    def _submit(self, request: Request, temperature: float) -> Future[Reply]:
        assert self._pool.submit
        self._get_ready()
        return self._pool.submit(request, temperature)

    def sample(self, requests: Sequence[Request], temperature: float) -> list[Reply]:
        self._get_ready()
        return self._pool.sample(requests, temperature)

    def sleep(self) -> None:
        """Leave the GPU's memory to the learner until the next request."""
        self._is_awake = False
        with spending("sync"):
            self._pool.each(lambda replica: replica.sleep())

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Load the learner's current weights, and keep sampling from them in the block while the learner updates."""
        self._get_ready()
        self._is_frozen = True
        try:
            yield
        finally:
            self._is_frozen = False

    def _get_ready(self) -> None:
        version = self._learner.weights_version
        if self._is_frozen or (self._is_awake and self._is_checked and self._loaded == version):
            return
        with spending("sync"):
            self._pool.each(lambda replica: replica.wake())
            self._is_awake = True
            if self._loaded != version:
                self._is_checked = False
                self._send(version)
                self._loaded = version
            if not self._is_checked:
                self._check.run(self._pool)
                self._is_checked = True

    def _send(self, version: int) -> None:
        pool, folder = self._pool, self._scratch / str(version)
        inlets = [] if self._learner.trains_adapter else pool.each(lambda replica: replica.open_inlet())
        if inlets and all(inlets):
            self._learner.stream_weights(list(filter(None, inlets)))
            pool.each(lambda replica: replica.close_inlet())
            return
        with explaining_full_disk(self._scratch):
            self._learner.write_weights(folder)
        pool.each(lambda replica: replica.load_weights(folder))
        # The old folder is deleted only now, since an engine may reread an adapter for as long as it serves it.
        shutil.rmtree(self._scratch / str(self._loaded), ignore_errors=True)
