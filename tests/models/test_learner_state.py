"""The KL reference is right whenever it is first asked for, and a checkpoint is of the moment when it was begun."""

import errno
import threading
from dataclasses import replace
from functools import partial

import pytest
import torch

from examples.brevity import BrevitySettings
from ratchet.config.model import ModelSettings
from ratchet.methods.settings import MethodSettings
from ratchet.models.learning import state_files
from ratchet.models.learning.host_memory import free_host_bytes
from ratchet.models.learning.learner import TorchLearner
from ratchet.models.learning.losses import reference_kl
from ratchet.models.learning.optimiser import LocalOptimiser
from ratchet.models.learning.state_files import StateWriter
from ratchet.models.policy import Policy
from ratchet.storage.write_marks import all_have_written, one_has_failed
from ratchet.training.samples import CrossEntropy, ReferenceKL, Sample, Term
from tests.helpers import tiny_policy, weights_of
from tests.models.rows import row_of
from tests.pretend_cuda import pretend_gpu

ROW = row_of(12)
IMITATION = Sample(ROW, (Term("imitation", CrossEntropy(), [1, 1], 1),))
HELD = Sample(ROW, (Term("kl", ReferenceKL(), [1, 1], 1),))
NOT_LIVE = Sample(ROW, (Term("kl", ReferenceKL(), [0, 0], 1),))


@pytest.mark.parametrize(
    "course",
    [
        "move",
        "idle move",
        "ask move",
        "move afresh move",
        "ask move afresh move",
        "move resume move",
        "ask move resume",
        "move afresh resume move",
        "move afresh move resume",
        "move afresh move resume resume move",
    ],
)
def test_the_reference_is_the_start_or_the_last_fresh_start(course, tmp_path):
    learner = TorchLearner(tiny_policy())
    reference = learner.score([ROW])
    for event in course.split():
        if event == "afresh":
            learner.start_afresh()
            reference = learner.score([ROW])
        elif event == "resume":
            learner.save_state(tmp_path)
            learner.wait_until_saved()
            learner = TorchLearner(tiny_policy())
            learner.load_state(tmp_path)
        else:
            learner.update([[{"move": IMITATION, "ask": HELD, "idle": NOT_LIVE}[event]]], 1e-3)
    expected = reference_kl(torch.tensor(learner.score([ROW])), torch.tensor(reference)).sum().item()
    assert expected > 1e-3
    assert learner.update([[HELD]], 0)["loss/kl"] == pytest.approx(expected, rel=1e-3)


def test_the_reference_is_on_the_gpu_only_once_it_is_asked_for(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")

    def on_the_gpu(learner):
        return {copy.device.type == "cuda" for copy in learner._optimiser._reference._copies.values()}

    policies, settings = [tiny_policy(), tiny_policy()], ModelSettings(device="cuda", precision="float32", threads=1)
    with pretend_gpu():
        learner, resumed = (TorchLearner(Policy(one.model, one.tokenizer, settings)) for one in policies)
        learner.update([[IMITATION]], 1e-3)
        learner.start_afresh()
        learner.update([[IMITATION]], 1e-3)
        learner.save_state(tmp_path)
        learner.wait_until_saved()
        resumed.load_state(tmp_path)
        assert on_the_gpu(learner) == on_the_gpu(resumed) == {False}
        assert learner.update([[HELD]], 0)["loss/kl"] == resumed.update([[HELD]], 0)["loss/kl"] > 0
        assert on_the_gpu(learner) == on_the_gpu(resumed) == {True}


def test_a_learner_that_has_lost_the_stages_start_loads_a_checkpoint_of_it_but_refuses_a_kl(policy, tmp_path):
    learner = TorchLearner(policy)
    learner.save_state(tmp_path)
    learner.wait_until_saved()
    learner.start_afresh()
    learner.load_state(tmp_path)
    with pytest.raises(ValueError, match="which this learner has let go"):
        learner.update([[HELD]], 0)


def test_a_learner_that_needs_no_reference_keeps_none_and_loads_a_checkpoint_that_has_one(policy, tmp_path):
    learner, other = TorchLearner(policy), tiny_policy()
    lean = TorchLearner(other, optimiser=partial(LocalOptimiser, with_reference=False))
    assert lean._optimiser._reference._copies == {}
    learner.update([[IMITATION]], 1e-3)
    for one, size in ((learner, len(policy.trainable())), (lean, 0)):
        one.start_afresh()
        one.save_state(tmp_path)
        one.wait_until_saved()
        assert len(state_files.read_state(tmp_path / "learner.pt")["reference"]) == size
        lean.load_state(tmp_path)
        assert weights_of(other).equal(weights_of(policy))
        assert lean._optimiser._reference._copies == {}
    with pytest.raises(ValueError, match="told not to keep"):
        lean.update([[HELD]], 0)


def test_a_method_may_use_the_reference_if_it_has_a_kl_term_or_a_kind_from_outside():
    def may_use(kl, **others):
        return MethodSettings(backbone={"kind": "grpo", "kl": kl}, **others).may_use_reference

    assert [may_use(0), may_use(0.01), may_use(0, credit=BrevitySettings())] == [False, True, True]


def test_training_beside_the_write_changes_nothing_in_it(policy, tmp_path, monkeypatch):
    may_write, save, other = threading.Event(), torch.save, tiny_policy()
    monkeypatch.setattr(torch, "save", lambda *arguments: may_write.wait(20) and save(*arguments))
    learner, resumed = TorchLearner(policy), TorchLearner(other)
    learner.update([[IMITATION]], 1e-3)
    learner.save_state(tmp_path)
    step = [[replace(IMITATION, row=row_of(7))]]
    learner.update(step, 1e-3)
    assert not all_have_written(tmp_path)
    may_write.set()
    learner.wait_until_saved()
    resumed.load_state(tmp_path)
    resumed.update(step, 1e-3)
    assert weights_of(other).equal(weights_of(policy))


@pytest.mark.parametrize(("ranks_on_host", "is_copied"), [(1, True), (2, False)])
def test_a_state_is_copied_only_if_the_host_has_room(tmp_path, monkeypatch, ranks_on_host, is_copied):
    weight, written = torch.ones(100), []
    monkeypatch.setattr(state_files, "free_host_bytes", lambda: 1000)
    monkeypatch.setattr(torch, "save", lambda state, file: written.append((state, threading.current_thread())))
    writer = StateWriter(ranks_on_host=ranks_on_host)
    writer.start(tmp_path, {tmp_path / "state": {"head": weight, "tied": [weight.detach()]}})
    writer.wait()
    [(state, thread)] = written
    assert (state["head"] is not weight, thread is not threading.current_thread()) == (is_copied, is_copied)
    assert state["head"].data_ptr() == state["tied"][0].data_ptr()


def test_a_full_disk_is_raised_by_the_wait(policy, tmp_path):
    (tmp_path / "learner.pt").symlink_to("/dev/full")
    learner = TorchLearner(policy)
    learner.save_state(tmp_path)
    with pytest.raises(OSError, match="No space") as failure:
        learner.wait_until_saved()
    assert (failure.value.errno, one_has_failed(tmp_path), all_have_written(tmp_path)) == (errno.ENOSPC, True, False)


@pytest.mark.parametrize(
    ("membership", "folder", "limit", "stat"),
    [
        ("0::/job/step", "job", "memory.max", "anon 300\nfile 500\nshmem 100"),
        ("4:memory:/job/step", "memory/job", "memory.limit_in_bytes", "total_rss 300\ncache 500\ntotal_shmem 100"),
    ],
)
def test_the_limit_of_an_enclosing_control_group_counts(tmp_path, membership, folder, limit, stat):
    (tmp_path / "memberships").write_text(f"3:cpu:/other\n{membership}\n")
    for level, value in ((tmp_path / folder, "1000"), (tmp_path / folder / "step", "max")):
        level.mkdir(parents=True)
        (level / limit).write_text(value)
        (level / "memory.stat").write_text(stat)
    assert free_host_bytes(tmp_path / "memberships", tmp_path) == 600
    assert free_host_bytes(tmp_path / "absent", tmp_path) > 1 << 20
