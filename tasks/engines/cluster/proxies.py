"""A learner, samplers and a frozen model that run in Ray actors, each behind the interface of a local one."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ratchet.episodes import Reply
from ratchet.tasks.engines.cluster.team import ConcurrentHolder, Holder, Team
from ratchet.training.ports import FrozenModel, Inlet, Learner, ModelCodec, Replica, Request, Submit
from ratchet.training.samples import Sample

# NCCL waits for ever for a sampler that dies in the middle of a transfer.
_TRANSFER_SECONDS = 600
# Calls that an actor may be given beside its replies, such as those that were cancelled.
_SPARE_CALLS = 1000


class RayLearner:
    """Sends every call to all ranks. Each takes its own share of the rows, and all return the same answer."""

    def __init__(
        self,
        options: Sequence[Mapping[str, Any]],
        make: Callable[[], Learner],
        variables: Mapping[str, str],
        trains_adapter: bool,
    ) -> None:
        team = self._team = Team("learner", options)
        self.weights_version, self.trains_adapter = 0, trains_adapter
        [(host, port)] = team.answers([team.actors[0].free_address.remote()])
        # Ray shows each actor its own GPU only, so that is always the first.
        shared = {"MASTER_ADDR": host, "MASTER_PORT": str(port), "WORLD_SIZE": str(len(options)), "LOCAL_RANK": "0"}
        # The first rank tells the samplers this address when it sends them the weights.
        shared["VLLM_HOST_IP"] = host
        team.prepare([{**shared, **variables, "RANK": str(rank)} for rank in range(len(options))])
        self._opening = [actor.open.remote(make) for actor in team.actors]
        self.score, self.features = partial(team.ask, "score"), partial(team.ask, "features")
        self.steer_around, self.start_afresh = partial(team.ask, "steer_around"), partial(team.ask, "start_afresh")
        self.save_model, self.save_state = partial(team.ask, "save_model"), partial(team.ask, "save_state")
        self.wait_until_saved, self.top_tokens = partial(team.ask, "wait_until_saved"), partial(team.ask, "top_tokens")
        self.consolidate, self.mark_weights = partial(team.ask, "consolidate"), partial(team.ask, "mark_weights")
        self.write_weights = partial(team.ask, "write_weights")

    def wait_until_open(self) -> None:
        self._team.wait_until_open(self._opening)

    def update(self, minibatches: Sequence[Sequence[Sample]], learning_rate: float) -> dict[str, float]:
        self.weights_version += 1
        return dict(self._team.ask("update", minibatches, learning_rate))

    def blend_with_marked(self, share: float) -> None:
        self.weights_version += 1
        self._team.call_all("blend_with_marked", share)

    def stream_weights(self, inlets: Sequence[Inlet]) -> None:
        self._team.call_all("stream_weights", inlets, seconds=_TRANSFER_SECONDS)

    def load_state(self, folder: Path) -> None:
        self.weights_version += 1
        self._team.call_all("load_state", folder)


class RayReplica:
    def __init__(
        self,
        options: Mapping[str, Any],
        make: Callable[[], Replica],
        variables: Mapping[str, str],
        width: int,
        is_vllm: bool,
    ) -> None:
        concurrency = {"max_concurrency": width + _SPARE_CALLS} if is_vllm else {}
        team = self._team = Team("sampler", [{**options, **concurrency}], ConcurrentHolder if is_vllm else Holder)
        [self._actor], self.width = team.actors, width
        self.submit: Submit | None = self._submit if is_vllm else None
        self.prefill_share, self.reset = partial(team.ask, "prefill_share"), partial(team.ask, "reset")
        self.load_weights, self.switch_to = partial(team.ask, "load_weights"), partial(team.ask, "switch_to")
        self.sleep, self.wake = partial(team.ask, "sleep"), partial(team.ask, "wake")
        self.close_inlet = partial(team.ask, "close_inlet")
        team.prepare([variables])
        self._opening = self._actor.open.remote(make)

    def wait_until_open(self) -> None:
        self._team.wait_until_open([self._opening])

    def _submit(self, request: Request, temperature: float) -> Future[Reply]:
        return self._team.future_of(self._actor.submit.remote(_portable(request), temperature))

    def sample(self, requests: Sequence[Request], temperature: float) -> list[Reply]:
        return list(self._team.ask("sample", list(map(_portable, requests)), temperature))

    def open_inlet(self) -> Inlet | None:
        [opened] = self._team.answers([self._actor.open_inlet.remote()]) if self.submit else [None]
        return Inlet(opened[0], opened[1], partial(_transfer, self._team)) if opened else None

    def close(self) -> None:
        """Do nothing, since the actor ends when its reservation does."""


def _portable(request: Request) -> Request:
    return replace(request, choices=None if request.choices is None else list(request.choices))


def _transfer(sampler: Team, method: str, arguments: dict[str, Any]) -> None:
    sampler.answers([sampler.actors[0].transfer.remote(method, arguments)])


class RayFrozenModel:
    submit = None

    def __init__(
        self, options: Mapping[str, Any], make: Callable[[], FrozenModel], codec: ModelCodec, width: int
    ) -> None:
        self.codec, self.width, team = codec, width, Team("scorer", [options])
        team.prepare([{}])
        team.wait_until_open([team.actors[0].open.remote(make)])
        self.sample, self.reset = partial(team.ask, "sample"), partial(team.ask, "reset")
        self.score, self.top_tokens = partial(team.ask, "score"), partial(team.ask, "top_tokens")
        self.lm_eval, self.prefill_share = partial(team.ask, "lm_eval"), partial(team.ask, "prefill_share")
