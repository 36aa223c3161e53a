"""A learner that runs in Ray actors, one for each rank."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ratchet.tasks.engines.cluster.team import Team
from ratchet.training.ports import Learner
from ratchet.training.samples import Row, Sample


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

    def wait_until_open(self) -> None:
        self._team.wait_until_open(self._opening)

    def update(self, minibatches: Sequence[Sequence[Sample]], learning_rate: float) -> dict[str, float]:
        self.weights_version += 1
        return dict(self._team.call_all("update", minibatches, learning_rate)[0])

    def score(self, rows: Sequence[Row]) -> list[list[float]]:
        return list(self._team.call_all("score", rows)[0])

    def features(self, rows: Sequence[Row]) -> list[list[list[float]]]:
        return list(self._team.call_all("features", rows)[0])

    def steer_around(self, rows: Sequence[Row]) -> None:
        self._team.call_all("steer_around", rows)

    def start_afresh(self) -> None:
        self._team.call_all("start_afresh")

    def save_model(self, folder: Path) -> None:
        self._team.call_all("save_model", folder)

    def save_state(self, folder: Path) -> None:
        self._team.call_all("save_state", folder)

    def load_state(self, folder: Path) -> None:
        self.weights_version += 1
        self._team.call_all("load_state", folder)
