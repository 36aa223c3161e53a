"""A learner, samplers and a frozen model that run in Ray actors, each behind the interface of a local one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from ratchet.episodes import Reply
from ratchet.tasks.engines.cluster.team import Team
from ratchet.training.ports import NEIGHBOURS, FrozenModel, Learner, ModelCodec, Replica, Request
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
        self.wait_until_saved = partial(team.ask, "wait_until_saved")

    def wait_until_open(self) -> None:
        self._team.wait_until_open(self._opening)

    def update(self, minibatches: Sequence[Sequence[Sample]], learning_rate: float) -> dict[str, float]:
        self.weights_version += 1
        return dict(self._team.ask("update", minibatches, learning_rate))

    def load_state(self, folder: Path) -> None:
        self.weights_version += 1
        self._team.call_all("load_state", folder)


class RaySamplers:
    submit = None

    def __init__(self, options: Sequence[Mapping[str, Any]], make: Callable[[], Replica], width: int) -> None:
        self.width, self._team = width, Team("sampler", options)
        self._team.wait_until_open([actor.open.remote(make) for actor in self._team.actors])

    def sample(self, requests: Sequence[Request], temperature: float) -> list[Reply]:
        actors = self._team.actors
        shares: dict[int, dict[int, Request]] = {}
        for number, request in enumerate(requests):
            run, place = divmod(request.slot, NEIGHBOURS)
            turn, actor = divmod(run, len(actors))
            choices = None if request.choices is None else list(request.choices)
            shares.setdefault(actor, {})[number] = replace(request, slot=turn * NEIGHBOURS + place, choices=choices)
        answers = self._team.answers(
            [actors[actor].call.remote("sample", list(share.values()), temperature) for actor, share in shares.items()]
        )
        replies: dict[int, Reply] = {}
        for share, answer in zip(shares.values(), answers, strict=True):
            replies.update(zip(share, answer, strict=True))
        return [replies[number] for number in range(len(requests))]

    def prefill_share(self) -> float:
        return fmean(self._team.call_all("prefill_share"))

    def reset(self) -> None:
        self._team.call_all("reset")

    def load_weights(self, folder: Path) -> None:
        self._team.call_all("load_weights", folder)

    def close(self) -> None:
        """Do nothing, since the actors end when their reservation does."""


class RayFrozenModel:
    submit = None

    def __init__(
        self, options: Mapping[str, Any], make: Callable[[], FrozenModel], codec: ModelCodec, width: int
    ) -> None:
        self.codec, self.width, team = codec, width, Team("scorer", [options])
        team.wait_until_open([team.actors[0].open.remote(make)])
        self.sample, self.reset = partial(team.ask, "sample"), partial(team.ask, "reset")
        self.score, self.top_tokens = partial(team.ask, "score"), partial(team.ask, "top_tokens")
        self.lm_eval, self.prefill_share = partial(team.ask, "lm_eval"), partial(team.ask, "prefill_share")
