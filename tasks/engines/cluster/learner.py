"""A learner that runs in Ray actors, one for each rank."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ratchet.tasks.engines.cluster.team import Team
from ratchet.training.ports import Learner
from ratchet.training.samples import Sample


class RayLearner:
    """Sends every call to all ranks. Each takes its own share of the rows, and all return the same answer."""

    def __init__(
        self, options: Sequence[Mapping[str, Any]], make: Callable[[], Learner], variables: Mapping[str, str]
    ) -> None:
        team = self._team = Team("learner", options)
        self.weights_version = 0
        [(host, port)] = team.answers([team.actors[0].free_address.remote()])
        # Ray shows each actor its own GPU only, so that is always the first.
        shared = {"MASTER_ADDR": host, "MASTER_PORT": str(port), "WORLD_SIZE": str(len(options)), "LOCAL_RANK": "0"}
        for rank, actor in enumerate(team.actors):
            actor.set_variables.remote({**shared, **variables, "RANK": str(rank)})
        self._opening = [actor.open.remote(make) for actor in team.actors]
        self.score, self.features = partial(team.ask, "score"), partial(team.ask, "features")
        self.steer_around, self.start_afresh = partial(team.ask, "steer_around"), partial(team.ask, "start_afresh")
        self.save_model, self.save_state = partial(team.ask, "save_model"), partial(team.ask, "save_state")

    def wait_until_open(self) -> None:
        self._team.wait_until_open(self._opening)

    def update(self, minibatches: Sequence[Sequence[Sample]], learning_rate: float) -> dict[str, float]:
        self.weights_version += 1
        return dict(self._team.ask("update", minibatches, learning_rate))

    def load_state(self, folder: Path) -> None:
        self.weights_version += 1
        self._team.call_all("load_state", folder)
