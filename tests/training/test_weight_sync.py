from dataclasses import replace

import pytest

from ratchet.common.errors import RatchetError
from ratchet.config.model import ModelSettings
from ratchet.models.learning.learner import TorchLearner
from ratchet.models.policy import Policy, load_codec
from ratchet.models.sampling.replica import TorchReplica
from ratchet.training.loop import run_step
from ratchet.training.rollout import PromptedPolicy
from ratchet.training.stage import Kind
from ratchet.training.weight_sync import SyncedSampler
from tests.helpers import POCKET_PROMPT, stage_of, weights_of


class Watched(TorchReplica):
    loads = 0

    def load_weights(self, folder):
        self.loads += 1
        super().load_weights(folder)


class Played(Kind):
    def __init__(self):
        self.steps = []

    def after_step(self, stage, step):
        self.steps.append([episode.turns for group in step.sampled for episode in group.episodes])


@pytest.fixture
def base(policy, tmp_path):
    policy.save(tmp_path / "base")
    return tmp_path / "base"


def synced_stage(base, replica=Watched, overlap=False, **settings):
    settings = ModelSettings(device="cpu", sampler_width=24, **settings)
    policy, replica, codec = Policy.load(base, settings), replica(base, settings), load_codec(base, settings)
    learner = TorchLearner(policy, shares_weights_with_sampler=False)
    sampler = SyncedSampler(replica, learner, codec, base.with_name("sync"), 1e-3)
    stage = replace(
        stage_of(policy, learning_rate=1e-2, steps=3),
        agent=PromptedPolicy(codec, sampler, POCKET_PROMPT),
        learner=learner,
    )
    stage.kinds, stage.frozen_sampler = [*stage.kinds, Played()], sampler.frozen if overlap else None
    return stage, policy, replica


@pytest.mark.parametrize("lora", [None, {"rank": 2}])
def test_a_synced_copy_trains_as_shared_weights_do(base, lora):
    stage, policy, replica = synced_stage(base, lora=lora)
    shared = Policy.load(base, policy.settings)
    plain = stage_of(shared, learning_rate=1e-2, steps=3)
    for number in range(3):
        metrics, expected = run_step([stage], number), run_step([plain], number)
        assert metrics["success"] == expected["success"]
        assert metrics["sampler_gap"] < 1e-4
    assert (weights_of(policy) - weights_of(shared)).abs().mean() < 1e-5
    assert replica.loads == 2
    assert [folder.name for folder in base.with_name("sync").iterdir()] == ["2"]


def test_a_sampler_that_keeps_a_part_of_its_old_weights_is_caught(base):
    class StaleHead(TorchReplica):
        def load_weights(self, folder):
            head = self._policy.model.lm_head.weight
            super().load_weights(folder)
            self._policy.model.lm_head.weight = head

    stage, _, _ = synced_stage(base, StaleHead)
    run_step([stage], 0)
    with pytest.raises(RatchetError, match="may be serving other weights"):
        run_step([stage], 1)


def test_with_overlap_each_step_is_played_once_by_weights_that_are_one_step_old(base):
    stage, policy, _ = synced_stage(base, overlap=True)
    sample, requests, gaps = stage.agent.sampler.sample, [], []
    stage.agent.sampler.sample = lambda given, temperature: requests.extend(given) or sample(given, temperature)
    for number in range(3):
        policy.save(base.with_name(f"before-{number}"))
        gaps.append(run_step([stage], number)["sampler_gap"])

    played = stage.kinds[-1].steps
    assert len(requests) == sum(len(turns) for episodes in played for turns in episodes)
    assert gaps[0] < 1e-4 < min(gaps[1:])
    for number, weights in [(0, 0), (1, 0), (2, 1)]:
        old = stage_of(Policy.load(base.with_name(f"before-{weights}"), policy.settings))
        old.kinds = [*old.kinds, Played()]
        run_step([old], number)
        assert old.kinds[-1].steps == [played[number]]


def test_one_stale_sampler_among_several_is_caught(base):
    class OneAstray(TorchReplica):
        def sample(self, requests, temperature):
            # Off by twice the tolerance in a third of the slots, which is within it on average.
            return [
                replace(reply, log_probs=tuple(value - 2e-3 * (request.slot >= 16) for value in reply.log_probs))
                for request, reply in zip(requests, super().sample(requests, temperature), strict=True)
            ]

    with pytest.raises(RatchetError, match="sync_tolerance"):
        run_step([synced_stage(base, OneAstray)[0]], 0)
