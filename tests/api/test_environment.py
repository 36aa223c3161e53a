import pytest

import ratchet
from tests.helpers import DOORS, ColourDoors


def test_outside_a_workspace_it_plays_sample_data_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ratchet.environment("alfworld") as env, env.start(task := env.tasks("test")[0]) as session:
        expert, history = env.expert(task), []
        while not (seen := session.observation).done:
            history.append((seen, expert.advise(session.goal, history, seen).action))
            session.step(history[-1][1])
    assert (seen.success, env.data.origin, env.data.path.exists()) == (True, "sample", False)
    assert list(tmp_path.iterdir()) == []


def test_settings_lie_over_the_workspaces(workspace):
    with ratchet.environment(DOORS, {"train_tasks": 5}, workspace=workspace.root) as env:
        assert (env.settings.max_turns, len(env.tasks("train"))) == (3, 5)


def test_a_class_may_stand_for_its_name(workspace):
    with ratchet.environment(ColourDoors, workspace=workspace.root) as env:
        assert type(env) is ColourDoors


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [("alfword", {}, "Did you mean alfworld"), ("alfworld", {"max_turn": 3}, "Did you mean max_turns")],
)
def test_a_slip_is_named(workspace, name, settings, message):
    with pytest.raises(ratchet.RatchetError, match=message):
        ratchet.environment(name, settings, workspace=workspace.root).__enter__()
