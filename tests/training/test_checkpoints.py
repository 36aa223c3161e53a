import json
import math
import os

import pytest

from ratchet.common.errors import RatchetError
from ratchet.storage import manifests
from ratchet.storage.files import content_digest
from ratchet.storage.write_marks import WriteMark
from ratchet.training.checkpoint_writer import CheckpointWriter
from ratchet.training.checkpoints import Checkpoints


class Shards:
    """A learner that writes several files, in folders of their own."""

    def __init__(self, value=None):
        self.value = value

    def save_state(self, folder):
        for rank in "01":
            with WriteMark(folder, int(rank), 2).reporting():
                (folder / rank).mkdir()
                (folder / rank / "shard").write_text(f"{self.value}" * 50)

    def wait_until_saved(self):
        pass

    def load_state(self, folder):
        self.value = int((folder / "1" / "shard").read_text()[0])


def save(checkpoints, step, learner, progress):
    with CheckpointWriter(checkpoints, learner, pytest.fail) as writer:
        writer.start(step, progress)


@pytest.fixture
def checkpoints(tmp_path):
    checkpoints = Checkpoints(tmp_path / "stage [1]")
    for step in (1, 2, 3):
        save(checkpoints, step, Shards(step), {"step": step})
    return checkpoints


def loaded(checkpoints):
    learner, said = Shards(), []
    return checkpoints.load(learner, said.append), learner.value, said


def test_the_newest_is_loaded_and_two_are_kept(checkpoints):
    assert loaded(checkpoints) == ({"step": 3}, 3, [])
    assert sorted(path.name for path in checkpoints.folder.iterdir()) == ["step-000002", "step-000003"]


def test_numbers_come_back_exactly(checkpoints):
    numbers = [0.1 + 0.2, 5e-324, 1e22, 3, math.inf, math.nan]
    save(checkpoints, 4, Shards(4), {"numbers": numbers})
    assert repr(loaded(checkpoints)[0]["numbers"]) == repr(numbers)


@pytest.mark.parametrize("file", ["manifest.json", "progress.json", "learner/1/shard"])
@pytest.mark.parametrize("damage", [lambda path: os.truncate(path, 9), lambda path: os.truncate(path, 0), os.unlink])
def test_a_damaged_one_is_reported_and_the_one_before_is_used_and_outlives_it(checkpoints, file, damage):
    damage(checkpoints.path(3) / file)
    progress, value, [message] = loaded(checkpoints)
    assert (progress, value) == ({"step": 2}, 2)
    assert f"step-000003 is damaged: {file}" in message
    save(checkpoints, 4, Shards(4), {})
    assert checkpoints.steps() == [2, 4]


@pytest.mark.parametrize("content", ["4" * 49 + "5", "4" * 20 + "5" + "4" * 29, "4" * 48, "4" * 51, "4" * 65, ""])
def test_a_change_to_any_piece_of_a_large_file_is_found(checkpoints, monkeypatch, content):
    with monkeypatch.context() as patch:
        patch.setattr(manifests, "PIECE_BYTES", 16)
        save(checkpoints, 4, Shards(4), {})
    listed = json.loads((checkpoints.path(4) / "manifest.json").read_text())["large_files"]
    assert len(listed["learner/0/shard"]["digests"]) == 4
    assert loaded(checkpoints) == ({}, 4, [])
    (checkpoints.path(4) / "learner/0/shard").write_text(content)
    _, value, [message] = loaded(checkpoints)
    assert (value, "learner/0/shard has changed" in message) == (3, True)


def test_a_large_file_that_is_listed_whole_is_checked_whole(checkpoints, monkeypatch):
    monkeypatch.setattr(manifests, "PIECE_BYTES", 16)
    assert loaded(checkpoints) == ({"step": 3}, 3, [])
    (checkpoints.path(3) / "learner/0/shard").write_text("3" * 49 + "4")
    assert loaded(checkpoints)[1] == 2


def test_with_no_sound_one_the_stage_starts_again_and_says_so(checkpoints):
    for step in (2, 3):
        os.truncate(checkpoints.path(step) / "learner/0/shard", 9)
    progress, value, said = loaded(checkpoints)
    assert (progress, value, len(said)) == (None, None, 2)
    assert said[1].endswith("the stage starts again.")


def test_a_newer_format_is_refused_and_left_alone(checkpoints):
    (checkpoints.path(3) / "manifest.json").write_text(json.dumps({"version": 2}))
    before = content_digest(checkpoints.folder)
    with pytest.raises(RatchetError, match="format version 2"):
        loaded(checkpoints)
    assert content_digest(checkpoints.folder) == before


def test_a_save_that_fails_changes_nothing(checkpoints):
    class Lost(Shards):
        def save_state(self, folder):
            super().save_state(folder)
            raise ConnectionError

    before = content_digest(checkpoints.folder)
    with pytest.raises(ConnectionError):
        save(checkpoints, 4, Lost(4), {})
    assert content_digest(checkpoints.folder) == before
