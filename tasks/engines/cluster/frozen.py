"""A frozen model that runs in one Ray actor, since the machine that runs the flow may have no GPU."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ratchet.episodes import Reply
from ratchet.tasks.engines.cluster.team import Team
from ratchet.training.ports import FrozenModel, ModelCodec, Request, ScoredDocument
from ratchet.training.samples import Row, TopTokens


class RayFrozenModel:
    def __init__(
        self, options: Mapping[str, Any], make: Callable[[], FrozenModel], codec: ModelCodec, width: int
    ) -> None:
        self.codec, self.width, self._team = codec, width, Team("scorer", [options])
        self._team.wait_until_open([self._team.actors[0].open.remote(make)])

    def sample(self, requests: Sequence[Request], temperature: float) -> list[Reply]:
        return list(self._team.call_all("sample", requests, temperature)[0])

    def reset(self) -> None:
        self._team.call_all("reset")

    def score(self, rows: Sequence[Row]) -> list[list[float]]:
        return list(self._team.call_all("score", rows)[0])

    def top_tokens(self, rows: Sequence[Row], count: int) -> list[TopTokens]:
        return list(self._team.call_all("top_tokens", rows, count)[0])

    def lm_eval(self, task: str, folder: Path | None, limit: int | None, shots: int | None) -> list[ScoredDocument]:
        return list(self._team.call_all("lm_eval", task, folder, limit, shots)[0])
