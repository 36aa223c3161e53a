from contextlib import nullcontext
from dataclasses import replace
from itertools import groupby

import pytest

from ratchet.common.errors import RatchetError
from ratchet.common.stopwatch import timed
from ratchet.config.model import ModelSettings
from ratchet.models.policy import Policy, load_codec
from ratchet.models.sampling.replica import TorchReplica
from ratchet.models.sending import TorchSendingLearner
from ratchet.tasks.engines.shared_gpu import TurnTakingLearner
from ratchet.training.loop import run_step
from ratchet.training.ports import Inlet, Request
from ratchet.training.rollout import PromptedPolicy
from ratchet.training.sampler_pool import SamplerPool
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


def synced_stage(base, replica=Watched, overlap=False, beside=0, learner=TorchSendingLearner, **settings):
    settings = ModelSettings(device="cpu", sampler_width=24, **settings)
    policy, replica, codec = Policy.load(base, settings), replica(base, settings), load_codec(base, settings)
    pool = SamplerPool([*(TorchReplica(base, settings) for _ in range(beside)), replica])
    learner = learner(policy, 0.01, 1.0, 2.0, False)
    sampler = SyncedSampler(pool, learner, codec, base.with_name("sync"), 1e-3)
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
            stale = Policy.load(folder, self._settings)
            stale.model.config.tie_word_embeddings = False
            stale.model.lm_head.weight = Policy.load(base, self._settings).model.lm_head.weight
            stale.save(base.with_name("stale"))
            super().load_weights(base.with_name("stale"))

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


def ask(stage):
    return stage.agent.sampler.sample([Request(0, (1, 2), None, 1, 0)], 1.0)


def astray(by, calls):
    """A sampler whose log-probabilities are off in its first calls."""

    class Astray(TorchReplica):
        asked = 0

        def sample(self, requests, temperature):
            self.asked += 1
            return [
                replace(reply, log_probs=tuple(value - by * (self.asked <= calls) for value in reply.log_probs))
                for reply in super().sample(requests, temperature)
            ]

    return Astray


@pytest.mark.parametrize("by", [2e-3, float("nan")])
def test_one_stale_sampler_among_several_is_caught(base, by):
    # Twice the tolerance in one of three is within it on average.
    with pytest.raises(RatchetError, match=r"over 1,0\d\d tokens, and engines.sync_tolerance"):
        ask(synced_stage(base, astray(by, calls=1000), beside=2)[0])


def test_a_first_gap_that_more_tokens_do_not_bear_out_stops_nothing(base):
    stage, _, replica = synced_stage(base, astray(3e-3, calls=2))
    assert len(ask(stage)) == 1
    assert replica.asked > 16


@pytest.mark.parametrize("arrives", [True, False])
def test_streamed_weights_leave_no_folder_and_are_checked_too(base, arrives):
    class Streamed(Watched):
        def open_inlet(self):
            return Inlet("ipc", 1, lambda method, arguments: self.switch_to(arguments["weights"]))

    class Streaming(TorchSendingLearner):
        def stream_weights(self, inlets):
            self.write_weights(base.with_name("in-memory"))
            inlets[0].call("update_weights", {"weights": base.with_name("in-memory") if arrives else base})

    stage, _, replica = synced_stage(base, Streamed, learner=Streaming)
    run_step([stage], 0)
    with nullcontext() if arrives else pytest.raises(RatchetError, match="may be serving other weights"):
        ask(stage)
    assert (replica.loads, base.with_name("sync").exists()) == (0, False)


def test_a_sampler_on_the_learners_gpu_sleeps_for_each_update_and_never_samples_asleep(base):
    events = []

    class Sleeper(Watched):
        def sleep(self):
            events.append("sleep")

        def wake(self):
            events.append("wake")

        def sample(self, requests, temperature):
            events.append("sample")
            return super().sample(requests, temperature)

        def load_weights(self, folder):
            events.append("load")
            super().load_weights(folder)

    class Noting(TorchSendingLearner):
        def update(self, minibatches, learning_rate):
            events.append("update")
            return super().update(minibatches, learning_rate)

    stage, _, _ = synced_stage(base, Sleeper, learner=Noting)
    stage.learner = TurnTakingLearner(stage.learner, stage.agent.sampler.sleep)
    run_step([stage], 0)
    with timed("other") as seconds:
        ask(stage)
    stage.learner.score([])
    ask(stage)
    assert (
        " ".join(event for event, _ in groupby(events)) == "wake sample sleep update wake load sample sleep wake sample"
    )
    assert set(seconds) == {"sync", "other"}
