"""How long samplers live. A torch sampler stands in for vLLM, which tests/models/test_vllm_engine.py uses."""

from contextlib import closing

import pytest
import torch

from ratchet.common.errors import RatchetError, WorkerLostError
from ratchet.config.loading import load_config
from ratchet.config.model import LoraSettings
from ratchet.models.policy import Policy
from ratchet.models.sampling.replica import TorchReplica
from ratchet.models.sampling.sampler import TorchSampler
from ratchet.tasks.engines.placement import Engines
from ratchet.training.imitation import imitation_samples
from ratchet.training.ports import Request
from ratchet.training.samples import Row

REQUEST = Request(0, (1, 2, 3), None, 4, 0)


class Noted(TorchReplica):
    is_asleep = is_lost = is_closed = False
    switches = 0

    def switch_to(self, source):
        self.switches += 1
        self._open(source)
        return True

    def sleep(self):
        self.is_asleep = True

    def wake(self):
        if self.is_lost:
            raise WorkerLostError("It died.")
        self.is_asleep = False

    def sample(self, requests, temperature):
        assert not (self.is_asleep or self.is_closed)
        return super().sample(requests, temperature)

    def close(self):
        self.is_closed = True


@pytest.fixture
def started(monkeypatch):
    started = []

    def start(source, model, settings):
        started.append(Noted(source, model))
        return started[-1:]

    monkeypatch.setattr("ratchet.tasks.engines.placement.open_replicas", start)
    return started


@pytest.fixture
def config(workspace):
    return load_config(workspace.root, "laptop", ["model.device=cpu", "engines.sampler.kind=vllm"])


@pytest.fixture
def engines(config, started):
    with closing(Engines(config)) as engines:
        yield engines
    assert all(replica.is_closed for replica in started)


@pytest.fixture
def base(policy, tmp_path):
    policy.save(tmp_path / "base")
    return tmp_path / "base"


@pytest.fixture
def play(engines, config):
    def held_to_the_files(source):
        with engines.player(source) as agent:
            [reply] = agent.sampler.sample([REQUEST], 1.0)
        [expected] = TorchSampler(Policy.load(source, config.model, training=False)).sample([REQUEST], 1.0)
        assert reply.log_probs == pytest.approx(expected.log_probs, abs=1e-5)

    return held_to_the_files


def test_one_sampler_serves_a_whole_run_and_never_with_old_weights(engines, config, started, play, base, policy):
    play(base)
    play(base)
    assert started[0].switches == 0
    with engines.frozen(base):
        assert started[0].is_asleep
    with engines.trainee(base, config.stages[0].train, 0, base.with_name("sync")) as trainee:
        trainee.agent.sampler.sample([REQUEST], 1.0)
        trainee.learner.update([imitation_samples([Row((1, 2, 3), 1.0, (2,), (None,), (0.0,), (0,))], 1)], 0.1)
        assert started[0].is_asleep
        trainee.agent.sampler.sample([REQUEST], 1.0)
    play(base)
    with torch.no_grad():
        policy.model.get_input_embeddings().weight.mul_(2)
    policy.save(base)
    play(base)
    assert len(started) == 1


def test_a_sampler_that_shares_the_gpu_sleeps_for_the_fisher_and_gets_blended_weights(engines, config, started, base):
    row = Row((1, 2, 3), 1.0, (2,), (None,), (0.0,), (0,))
    with engines.trainee(base, config.stages[0].train, 0, base.with_name("sync")) as trainee:
        learner, sampler = trainee.learner, trainee.agent.sampler
        first = sampler.sample([REQUEST], 1.0)
        learner.mark_weights()
        learner.consolidate([[row]], 1.0)
        assert started[0].is_asleep
        learner.update([imitation_samples([row], 1)], 0.1)
        assert sampler.sample([REQUEST], 1.0) != first
        learner.blend_with_marked(0)
        assert sampler.sample([REQUEST], 1.0) == first


def test_a_sampler_is_replaced_if_it_is_lost_or_has_seen_an_error(engines, started, play, base):
    play(base)
    started[0].is_lost = True
    play(base)
    with pytest.raises(ZeroDivisionError), engines.player(base):
        raise ZeroDivisionError
    play(base)
    assert [replica.is_closed for replica in started] == [True, True, False]


def test_an_engine_that_keeps_its_old_weights_is_never_evaluated(started, play, base, policy, monkeypatch):
    play(base)
    with torch.no_grad():
        policy.model.get_input_embeddings().weight.mul_(2)
    policy.save(base.with_name("trained"))
    monkeypatch.setattr(Noted, "switch_to", lambda self, source: True)
    with pytest.raises(RatchetError, match="may be serving other weights"):
        play(base.with_name("trained"))

    def no_room(source, settings):
        raise RatchetError("It does not fit.")

    monkeypatch.setattr("ratchet.tasks.engines.placement.TorchFrozenModel", no_room)
    play(base)
    play(base.with_name("trained"))
    assert len(started) == 3


def test_another_rank_or_configuration_gets_a_new_sampler(config, started, play, base, policy):
    adapted = config.model.model_copy(update={"lora": LoraSettings(rank=2)})
    Policy.load(base, adapted).save(base.with_name("adapter"))
    policy.config.rms_norm_eps = 0.1
    policy.save(base.with_name("other"))
    for name in ("base", "adapter", "base", "other"):
        play(base.with_name(name))
    assert [replica.is_closed for replica in started] == [True, True, True, False]


def test_idle_samplers_make_way_for_another_configuration_and_busy_ones_are_not_shared(config, started, play, base):
    play(base)
    with closing(Engines(config)) as other, other.player(base) as agent:
        assert started[0].is_closed
        play(base)
        assert agent.sampler.sample([REQUEST], 1.0)
    assert len(started) == 3
