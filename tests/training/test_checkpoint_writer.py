"""Checkpoints that are written while training goes on."""

import errno
import threading
import time

import pytest
import torch

from ratchet.common.errors import OutageError, RatchetError
from ratchet.storage.write_marks import WriteMark
from ratchet.training import checkpoint_writer
from ratchet.training.checkpoint_writer import CheckpointWriter
from ratchet.training.checkpoints import Checkpoints
from ratchet.training.loop import train
from ratchet.training.notice import NOTICE_VARIABLE, Notice
from ratchet.training.stage import Kind
from tests.helpers import stage_of


@pytest.fixture(autouse=True)
def nothing_is_awaited(monkeypatch):
    monkeypatch.setattr(checkpoint_writer, "_BRIEF_SECONDS", 0)


@pytest.fixture
def may_write(monkeypatch):
    allowed, save = threading.Event(), torch.save
    monkeypatch.setattr(torch, "save", lambda *arguments: allowed.wait(20) and save(*arguments))
    return allowed


def trained(policy, folder, in_second_step, on_step=lambda history: None, **settings):
    class Meddler(Kind):
        def score(self, stage, step):
            if step.number == 1:
                in_second_step()

    stage = stage_of(policy, **{"steps": 2, "tasks": 2, "checkpoint_every": 1} | settings)
    stage.kinds.append(Meddler())
    train([stage], folder, 0.4, on_step)


def test_a_checkpoint_appears_during_the_next_step_and_the_last_before_it_is_reported(policy, tmp_path, may_write):
    checkpoints, seen = Checkpoints(tmp_path), []

    def in_second_step():
        may_write.set()
        deadline = time.monotonic() + 20
        while not checkpoints.steps() and time.monotonic() < deadline:
            time.sleep(0.01)
        seen.append(checkpoints.steps())

    trained(policy, tmp_path, in_second_step, lambda history: seen.append(checkpoints.steps()))
    assert seen == [[], [1], [1, 2]]
    assert [path.name for path in (checkpoints.path(2) / "learner").iterdir()] == ["learner.pt"]


def test_a_checkpoint_is_passed_on_as_soon_as_it_appears_and_the_one_to_extend_from_is_kept(policy, tmp_path):
    stage, newest = stage_of(policy, steps=4, tasks=2, checkpoint_every=1), []
    train([stage], tmp_path, 0.4, lambda history: None, 1, lambda: newest.append(Checkpoints(tmp_path).steps()[-1]))
    assert (newest, Checkpoints(tmp_path).steps()) == ([1, 2, 3, 4], [1, 3, 4])


@pytest.mark.parametrize("error", [KeyboardInterrupt, OutageError])
def test_a_step_that_fails_does_not_cost_the_checkpoint_before_it(policy, tmp_path, may_write, error):
    def fail():
        threading.Timer(0.1, may_write.set).start()
        raise error("Stopped.")

    with pytest.raises(error):
        trained(policy, tmp_path, fail)
    assert [path.name for path in tmp_path.iterdir()] == ["step-000001"]


def test_a_disk_that_fills_beside_training_stops_it_with_the_cause(policy, tmp_path, monkeypatch):
    is_training = threading.Event()

    def fill(state, file):
        file.write(b"half")
        is_training.wait(20)
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(torch, "save", fill)
    with pytest.raises(OutageError, match="no room left"):
        trained(policy, tmp_path, is_training.set, steps=5)
    assert list(tmp_path.iterdir()) == []


def test_a_checkpoint_whose_second_rank_is_lost_never_appears_and_the_ranks_are_not_called(tmp_path, monkeypatch):
    class OneOfTwo:
        def save_state(self, folder):
            with WriteMark(folder, 0, 2).reporting():
                (folder / "shard").write_text("0")

    monkeypatch.setattr(checkpoint_writer, "_STALLED_SECONDS", 0.1)
    said = []

    def lose_a_rank():
        with CheckpointWriter(Checkpoints(tmp_path), OneOfTwo(), said.append) as writer:
            writer.start(1, {})
            raise ConnectionError

    with pytest.raises(ConnectionError):
        lose_a_rank()
    assert (list(tmp_path.iterdir()), said) == ([], ["The checkpoint after step 1 could not be finished."])


@pytest.mark.parametrize(("notice", "saved"), [("", []), ("900", [1]), ("0", [2, 3])])
def test_every_step_is_saved_where_the_notice_is_too_short(policy, tmp_path, monkeypatch, notice, saved):
    monkeypatch.setenv(NOTICE_VARIABLE, notice)
    trained(policy, tmp_path, lambda: None, steps=3, checkpoint_every=10)
    assert Checkpoints(tmp_path).steps() == saved


def test_the_notice_must_cover_the_longest_step_of_the_coming_sort_and_a_checkpoint(monkeypatch):
    monkeypatch.setenv(NOTICE_VARIABLE, "900")
    notice = Notice()
    for seconds in (300, 100):
        notice.note_step(seconds, validated=False)
    assert [notice.may_not_cover(False, saving) for saving in (100, 200, None)] == [False, True, True]
    assert notice.may_not_cover(True, 100)
    monkeypatch.setenv(NOTICE_VARIABLE, "15m")
    with pytest.raises(RatchetError, match="whole number of seconds"):
        Notice()
