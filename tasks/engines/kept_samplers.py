"""Keeps samplers between the stages and evaluations that use them, since starting one can take minutes."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from ratchet.common.errors import OutageError
from ratchet.config.model import ModelSettings
from ratchet.models.gpu_pool import empty_pool
from ratchet.models.loading.adapter_base import Base
from ratchet.models.loading.trust import loading
from ratchet.models.stamps import build_of, stamp_of
from ratchet.training.sampler_pool import SamplerPool

Start = Callable[[ExitStack], SamplerPool]
"""Starts samplers, which end when the stack is closed."""
Confirm = Callable[[SamplerPool], bool]
"""Raises if samplers that have switched to other weights do not give their results. Returns False if it cannot tell."""


@dataclass
class _Running:
    pool: SamplerPool
    cleanup: ExitStack
    build: object
    stamp: object
    """The stamp of the files whose weights the samplers have, or None if they have had a learner's since."""


class KeptSamplers:
    # One process can have several configurations open, as when a champion is measured at the end of a run.
    _idle: ClassVar[dict["KeptSamplers", _Running]] = {}

    @contextmanager
    def lent(
        self, source: Path | str, model: ModelSettings, start: Start, confirm: Confirm | None
    ) -> Iterator[SamplerPool]:
        """Lend samplers that have the weights of `source`. After an error they are ended and not kept.

        `confirm` is None for a learner's samplers, which are checked against it and then take its weights.
        """
        with loading(f"the model {source}"):
            build, stamp = build_of(source, model), stamp_of(Base(str(source)))
        empty_pool(with_garbage=True)
        had_some, running = self.has_some, self._reused(source, build, stamp, confirm)
        if had_some and not running:
            # The check of the samplers that were given up may have left its model in torch's pool.
            empty_pool(with_garbage=True)
        with running.cleanup if running else ExitStack() as cleanup:
            pool = running.pool if running else start(cleanup)
            yield pool
            running = _Running(pool, cleanup.pop_all(), build, stamp if confirm else None)
        self.close()
        self._idle[self] = running

    def _reused(self, source: Path | str, build: object, stamp: object, confirm: Confirm | None) -> _Running | None:
        if not (running := self._idle.pop(self, None)):
            return None
        with running.cleanup, suppress(OutageError):
            if running.build != build:
                return None
            running.pool.each(lambda replica: replica.wake())
            if running.stamp != stamp:
                has_switched = all(running.pool.each(lambda replica: replica.switch_to(source)))
                if not has_switched or (confirm and not confirm(running.pool)):
                    return None
            return _Running(running.pool, running.cleanup.pop_all(), build, stamp)
        return None

    @property
    def has_some(self) -> bool:
        return self in self._idle

    def sleep(self) -> None:
        """Have idle samplers leave their GPU's memory to another model. One that is lost is replaced later."""
        try:
            if running := self._idle.get(self):
                running.pool.each(lambda replica: replica.sleep())
        except OutageError:
            self.close()

    def close_all_others(self) -> None:
        """End the idle samplers of other configurations, which would hold GPUs that this one needs."""
        for other in list(self._idle):
            if other is not self:
                other.close()

    def close(self) -> None:
        if running := self._idle.pop(self, None):
            running.cleanup.close()
