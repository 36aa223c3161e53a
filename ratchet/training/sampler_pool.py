"""Samplers with weights of their own, used as one: vLLM's engines and servers, or Ray's actors."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import count
from statistics import fmean
from typing import TypeVar

from ratchet.episodes import Reply
from ratchet.training.ports import Replica, Request, Submit, sample_together
from ratchet.training.routing import Router

Result = TypeVar("Result")


class SamplerPool:
    def __init__(self, replicas: Sequence[Replica]) -> None:
        self.replicas, self.width = replicas, replicas[0].width
        self._router, self._threads = Router(len(replicas)), ThreadPoolExecutor(len(replicas), "sampler")
        self._under_way: list[set[Future[Reply]]] = [set() for _ in replicas]
        self._own_slots: list[dict[int, int]] = [{} for _ in replicas]
        self._asked: set[int] = set()

    @property
    def submit(self) -> Submit | None:
        return self._submit if self.replicas[0].submit else None

    def _submit(self, request: Request, temperature: float) -> Future[Reply]:
        number = self._router.place(request.slot, [len(replies) for replies in self._under_way])
        submit = self.replicas[number].submit
        assert submit
        self._asked.add(number)
        self._under_way[number].add(reply := submit(request, temperature))
        reply.add_done_callback(self._under_way[number].discard)
        return reply

    def sample(self, requests: Sequence[Request], temperature: float) -> list[Reply]:
        if self.submit:
            return sample_together(self.submit, requests, temperature)
        numbers = self._router.place_round([request.slot for request in requests])
        shares: dict[Replica, list[Request]] = {replica: [] for replica in self.replicas}
        for request, number in zip(requests, numbers, strict=True):
            shares[self.replicas[number]].append(replace(request, slot=self._own_slot(request.slot, number)))
        self._asked.update(numbers)
        replies = self.each(lambda one: iter(one.sample(shares[one], temperature) if shares[one] else ()))
        return [next(replies[number]) for number in numbers]

    def _own_slot(self, slot: int, number: int) -> int:
        """A torch sampler's cache reaches to its highest slot, so each sampler numbers its own from 0."""
        own = self._own_slots[number]
        if slot not in own:
            for slots in self._own_slots:
                slots.pop(slot, None)
            taken = set(own.values())
            own[slot] = next(free for free in count() if free not in taken)
        return own[slot]

    def prefill_share(self) -> float:
        return fmean([self.replicas[number].prefill_share() for number in self._asked] or [0.0])

    def reset(self) -> None:
        self._router.forget()
        self._own_slots, self._asked = [{} for _ in self.replicas], set()
        self.each(lambda replica: replica.reset())

    def each(self, action: Callable[[Replica], Result]) -> list[Result]:
        """Do something with all the samplers at the same time."""
        if len(self.replicas) == 1:
            return [action(self.replicas[0])]
        return list(self._threads.map(action, self.replicas))

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for replica in self.replicas:
            replica.close()
