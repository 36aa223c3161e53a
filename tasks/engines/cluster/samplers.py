"""A sampler that runs in several Ray actors, which divide the slots among them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ratchet.episodes import Reply
from ratchet.tasks.engines.cluster.team import Team
from ratchet.training.ports import NEIGHBOURS, Replica, Request


class RaySamplers:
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

    def reset(self) -> None:
        self._team.call_all("reset")

    def load_weights(self, folder: Path) -> None:
        self._team.call_all("load_weights", folder)

    def close(self) -> None:
        """Do nothing, since the actors end when their reservation does."""
