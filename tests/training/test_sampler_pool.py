from collections import Counter
from concurrent.futures import Future

import pytest

from ratchet.episodes import Reply
from ratchet.training.ports import Request
from ratchet.training.routing import Router
from ratchet.training.sampler_pool import SamplerPool


def one_by_one(router, slots, samplers):
    """Place requests that all stay under way."""
    loads, places = [0] * samplers, []
    for slot in slots:
        places.append(router.place(slot, loads))
        loads[places[-1]] += 1
    return places


def in_a_round(router, slots, samplers):
    return router.place_round(slots)


@pytest.mark.parametrize("place", [one_by_one, in_a_round])
@pytest.mark.parametrize("samplers", [2, 3, 4])
def test_every_sampler_has_work_however_few_episodes_there_are_or_are_left(place, samplers):
    for episodes in range(1, 70):
        router = Router(samplers)
        for left in (episodes, min(episodes, 8), min(episodes, samplers)):
            loads = Counter(place(router, range(left), samplers))
            assert len(loads) == min(left, samplers)
            assert max(loads.values()) <= 2 * min(loads.values()) + 1


@pytest.mark.parametrize("place", [one_by_one, in_a_round])
def test_in_a_full_batch_groups_stay_whole_and_slots_stay_put(place):
    router, slots = Router(2), list(range(128))
    places = place(router, slots, 2)
    assert sum(len(set(places[first : first + 8])) == 1 for first in range(0, 128, 8)) >= 14
    assert max(Counter(places).values()) <= 68
    # One of them answers while all the others are under way.
    loads = [places.count(0), places.count(1)]
    assert [router.place(slot, loads) for slot in slots] == places == router.place_round(slots)


class Echo:
    width, submit = 32, None

    def __init__(self, share):
        self.slots, self._share = [], share

    def sample(self, requests, temperature):
        self.slots.append([request.slot for request in requests])
        return [Reply(request.prompt, (0.0,), None) for request in requests]

    def prefill_share(self):
        return self._share


def requests(*slots):
    return [Request(slot, (slot,), None, 1, 0) for slot in slots]


def test_a_round_comes_back_in_order_and_each_sampler_numbers_its_slots_from_zero():
    pool = SamplerPool(replicas := [Echo(0.25), Echo(0.75), Echo(0.0)])
    for slots in ((31, 16), (16, 31)):
        assert [reply.tokens[0] for reply in pool.sample(requests(*slots), 1.0)] == list(slots)
    assert [replica.slots for replica in replicas] == [[[0], [0]], [[0], [0]], []]
    assert pool.prefill_share() == 0.5
    pool.sample(requests(*range(32)), 1.0)
    assert all(sorted(replica.slots[-1]) == list(range(len(replica.slots[-1]))) for replica in replicas)


def test_a_reply_that_ends_or_is_cancelled_frees_its_sampler():
    class Waiting:
        width = 8

        def __init__(self):
            self.replies = []

        def submit(self, request, temperature):
            self.replies.append(Future())
            return self.replies[-1]

    pool = SamplerPool([busy := Waiting(), freed := Waiting()])
    for request in requests(0, 1, 2, 3):
        pool.submit(request, 1.0)
    for reply in (busy.replies[0], *freed.replies):
        reply.cancel()
    assert pool.submit(*requests(0), 1.0) is freed.replies[-1]
