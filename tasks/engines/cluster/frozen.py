"""A frozen model that runs in one Ray actor, since the machine that runs the flow may have no GPU."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from ratchet.tasks.engines.cluster.team import Team
from ratchet.training.ports import FrozenModel, ModelCodec


class RayFrozenModel:
    def __init__(
        self, options: Mapping[str, Any], make: Callable[[], FrozenModel], codec: ModelCodec, width: int
    ) -> None:
        self.codec, self.width, team = codec, width, Team("scorer", [options])
        team.wait_until_open([team.actors[0].open.remote(make)])
        self.sample, self.reset = partial(team.ask, "sample"), partial(team.ask, "reset")
        self.score, self.top_tokens = partial(team.ask, "score"), partial(team.ask, "top_tokens")
        self.lm_eval = partial(team.ask, "lm_eval")
