import os
import signal
import time

import pytest

from ratchet.training.checkpoints import Checkpoints
from ratchet.training.loop import train
from ratchet.training.stage import Kind
from tests.helpers import stage_of, tiny_policy, weights_of


@pytest.fixture(autouse=True)
def handlers():
    usual = {number: signal.signal(number, signal.default_int_handler) for number in (signal.SIGINT, signal.SIGTERM)}
    yield
    assert [signal.signal(*one) for one in usual.items()] == [signal.default_int_handler] * 2


def trained(folder, in_third_step=lambda step: None):
    class Meddler(Kind):
        def score(self, stage, step):
            if step.number == 2:
                in_third_step(step)

    policy = tiny_policy()
    stage = stage_of(policy, steps=4, tasks=2, checkpoint_every=2)
    stage.kinds.append(Meddler())
    train([stage], folder, 0.4, lambda history: None)
    return weights_of(policy)


def send(number=signal.SIGINT):
    os.kill(os.getpid(), number)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_and_its_echo_wait_for_the_step_to_be_saved(tmp_path, number):
    with pytest.raises(KeyboardInterrupt):
        trained(tmp_path / "stopped", lambda step: [send(number), send(number)])
    assert Checkpoints(tmp_path / "stopped").steps() == [2, 3]
    assert trained(tmp_path / "stopped").equal(trained(tmp_path / "unbroken"))


def test_a_second_signal_stops_at_once_and_saves_nothing_of_the_step(tmp_path):
    def impatient(step):
        send()
        time.sleep(0.6)
        send()
        pytest.fail("The step went on.")

    with pytest.raises(KeyboardInterrupt):
        trained(tmp_path, impatient)
    assert Checkpoints(tmp_path).steps() == [2]


def test_a_step_in_which_the_signal_may_have_cost_episodes_is_not_saved(tmp_path):
    def reaches_the_environment(step):
        send()
        step.lost_episodes += 1

    with pytest.raises(KeyboardInterrupt):
        trained(tmp_path, reaches_the_environment)
    assert Checkpoints(tmp_path).steps() == [2]
