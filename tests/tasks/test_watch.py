"""A second stage whose environment wants the opposite of the first's, so that an unprotected one must slip."""

import json

import pytest

from ratchet.common.errors import RatchetError
from ratchet.results.branching import plan_run
from ratchet.results.history import read_history
from ratchet.storage.files import content_digest
from ratchet.tasks.agents.snapshot import Snapshot
from ratchet.tasks.tracking.tracker import Tracker
from tests.helpers import DOORS, Noted, make_workspace, run_plainly, tracked_runs, trained_stage

RED = "red:RedDoor"
RED_SOURCE = """
from colour_doors import ColourDoors, Hallway
from ratchet.envs import Advice, Expert

class Opener(Expert):
    def advise(self, goal, history, observation):
        return Advice("open red", "It is always red.")

class RedDoor(ColourDoors):
    def start(self, task):
        hallway = Hallway(task)
        hallway._exit, hallway.goal = "red", "Leave by the red door."
        return hallway

    def expert(self, task):
        return Opener()
"""
SFT = {"backbone": {"kind": "none"}, "supervision": {"kind": "sft"}}
SMALL = {"learning_rate": 3e-3, "schedule": "constant", "lesson_rows": 32, "memory_rows": 0, "tasks": 8}
FIRST = {"env": DOORS, "name": "first", "method": SFT, "train": SMALL | {"steps": 60}}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    workspace = make_workspace(tmp_path_factory.mktemp("watch") / "workspace")
    (workspace.root / "red.py").write_text(RED_SOURCE)
    return workspace


def second(name="second", retention=(), **watch):
    """Its rate rises from nearly nothing, so it holds at first and slips later."""
    retention = {"kind": "distil", "kl_weight": 1e-6, "watch": {"every": 1, "tasks": 24} | watch} | dict(retention)
    train = SMALL | {"steps": 12, "warmup_steps": 12, "learning_rate": 6e-3}
    return {"env": RED, "name": name, "method": SFT | {"retention": retention}, "train": train}


def chain(*later):
    return f"stages={json.dumps([FIRST, *later])}"


def trained(home, *later, **options):
    folder = trained_stage(home, chain(*later), progress=(progress := Noted()), **options)
    return folder, read_history(folder), "\n".join(progress.said)


def test_a_stage_that_slips_is_repaired_keeps_what_it_learnt_and_says_so(home):
    run = run_plainly(home, chain(second(every=6)), "registry.enabled=false", progress=(progress := Noted()))
    history, said = read_history(run.folder.path / "second"), "\n".join(progress.said)
    assert [step for step, one in enumerate(history, 1) if f"earlier/success/{DOORS}" in one] == [6, 12]
    assert (history[-1][f"earlier/slipped/{DOORS}"], history[-1][f"repaired/slipped/{DOORS}"]) == (1, 0)
    assert f"second was repaired in 60 steps: success on {DOORS} went from 100.0 to 100.0." in said
    assert json.loads(run.folder.metrics.read_text())["success"][-1] == [1, 1]
    assert tracked_runs(Tracker(home).client, "stage")[-1].data.metrics["ratchet/repair_steps"] == 60


def test_without_a_repair_it_goes_back_to_the_last_step_that_held_also_after_a_stop(home, tmp_path):
    def stop(history):
        if len(history) == 11:
            raise KeyboardInterrupt

    folder, history, said = trained(home, second(repair_steps=0))
    held = max(step for step, one in enumerate(history, 1) if not one[f"earlier/slipped/{DOORS}"])
    assert 0 < held == history[-1]["ratchet/went_back_to"] < 10
    assert f"second goes back to step {held}" in said
    shorter = second(repair_steps=0)
    shorter["train"] |= {"steps": held}
    assert content_digest(folder / "model") == content_digest(trained(home, shorter)[0] / "model")
    unmended, _, said = trained(home, second(repair_steps=0, go_back=False))
    assert content_digest(folder / "slipped-model") == content_digest(unmended / "model")
    assert "second ends although it has slipped, since go_back is off." in said
    unbroken = folder.rename(tmp_path / "unbroken")
    with pytest.raises(KeyboardInterrupt):
        trained(home, second(repair_steps=0), on_step=stop)
    assert content_digest(trained(home, second(repair_steps=0))[0] / "model") == content_digest(unbroken / "model")


def test_it_goes_back_across_a_fresh_start_after_a_failed_repair_and_again_when_given_more_steps(home, monkeypatch):
    monkeypatch.setattr("ratchet.training.settling.REPAIR_RATE_SHARE", 1e-4)

    def run_for(steps):
        stage = second(repair_steps=1, every=3)
        stage["method"] |= {
            "backbone": {"kind": "grpo", "kl": 0.01},
            "supervision": {"kind": "sft_then_rl", "sft_steps": 11},
        }
        stage["train"] |= {"steps": steps}
        run = run_plainly(home, chain(stage), "registry.enabled=false", name="longer")
        return read_history(run.folder.path / "second")[-1], content_digest(run.folder.path / "second/model")

    (last, weights), (later, later_weights) = run_for(12), run_for(13)
    assert last[f"repaired/slipped/{DOORS}"]
    assert last["ratchet/went_back_to"] == later["ratchet/went_back_to"] < 11
    assert weights == later_weights


def test_a_replay_is_no_larger_than_its_environments_own_steps(home):
    stage = second(retention={"kind": "live", "watch": None})
    stage["train"] |= {"steps": 1, "tasks": 32, "group_size": 9}
    assert trained(home, stage)[1][0]["episodes"] == FIRST["train"]["tasks"] / 2 * 4


def test_a_later_stage_is_held_to_the_first_level_and_not_to_what_a_slipped_one_left(home):
    slipped = second(repair_steps=0, go_back=False)
    folder, history, _ = trained(home, slipped, second("third", every=12, repair_steps=0))
    assert history[-1][f"earlier/change/{DOORS}"] == pytest.approx(history[-1][f"earlier/success/{DOORS}"] - 1)
    assert history[-1][f"earlier/slipped/{DOORS}"]
    assert "ratchet/went_back_to" not in history[-1]
    assert list(Snapshot.of(folder).read_memory().levels) == [DOORS]


def test_an_unplayable_environment_is_protected_and_never_played(home):
    _, history, said = trained(home, second(retention={"kind": "live", "kl_weight": 3, "unplayable": [DOORS]}))
    assert f"second protects {DOORS} from its memory alone" in said
    assert not any(name.startswith("earlier/") or step["episodes"] for step in history for name in step)
    with pytest.raises(RatchetError, match="unplayable names 'door', and no stage trains on that"):
        plan_run(home.root, "laptop", [chain(second(retention={"unplayable": ["door"]}))])


def test_a_run_that_names_a_stages_model_protects_that_stages_environment(home):
    model, alone = trained(home)[0] / "model", json.dumps([second(retention={"kind": "live", "kl_weight": 3})])
    history = read_history(trained_stage(home, f"model.name={model}", f"stages={alone}"))
    assert history[-1][f"retention/played/{DOORS}"] == 0
    assert history[-1][f"retention/distilled_rows/{DOORS}"] > 0
