import pytest

from ratchet.common.errors import RatchetError
from ratchet.config.layers import read_layer
from ratchet.config.loading import load_config
from ratchet.tasks.graph.dvc_yaml import require_current, write_pipeline
from ratchet.tasks.tracking.versioning import slug
from tests.helpers import DOORS_PARAMS


def stages_of(workspace):
    return read_layer(workspace.root / "dvc.yaml")["stages"]


def test_a_stage_depends_on_the_users_files_and_on_its_own_settings_only(workspace):
    # Under a name that no other test has imported from another workspace.
    (workspace.root / "colour_doors.py").rename(workspace.root / "followed.py")
    (workspace.root / "own.jsonl").touch()
    params = DOORS_PARAMS.replace("max_turns: 3", "demonstrations: own.jsonl")
    (workspace.root / "params.yaml").write_text(params.replace("colour_doors", "followed"))
    write_pipeline(workspace, "laptop")
    train = stages_of(workspace)["train-ColourDoors"]
    assert {"data/raw", "followed.py", "own.jsonl", "outputs/agents/base"} <= set(train["deps"])
    assert train["params"] == ["model", "envs", "train", "stages.0"]


def test_a_key_that_dvc_does_not_follow_is_refused_until_the_file_is_written_again(workspace):
    write_pipeline(workspace, "laptop")
    (workspace.root / "params.yaml").write_text(DOORS_PARAMS + "seed: 1\n")
    with pytest.raises(RatchetError, match=r"does not depend on seed\. Run `ratchet dvc write`"):
        require_current(workspace, load_config(workspace.root), "laptop")
    write_pipeline(workspace, "laptop")
    assert "seed" in stages_of(workspace)["base"]["params"]


def test_the_users_own_stages_stay_and_ratchets_old_ones_go(workspace):
    (workspace.root / "dvc.yaml").write_text("stages:\n  mine: {cmd: 'true'}\n  old: {cmd: ratchet dvc step old}\n")
    ours = write_pipeline(workspace, "laptop")
    assert list(stages_of(workspace)) == [*ours, "mine"]


def test_names_become_distinct_plain_words():
    slugs = [slug(name) for name in ("a b", "a-b", "a;b", "$(x)", "é", "è", "-x")]
    assert (len(set(slugs)), slugs[1]) == (7, "a-b")
    assert all(one.replace("-", "").isalnum() and one.isascii() and one[0] != "-" for one in slugs)
