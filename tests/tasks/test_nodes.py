import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from examples.colour_doors import COLOURS
from ratchet.common.errors import RatchetError
from ratchet.config.loading import load_config
from ratchet.envs.own_code import source_digest
from ratchet.storage import store
from ratchet.storage.files import content_digest
from ratchet.storage.store import Store, result_key
from ratchet.tasks.checks.coverage import coverage_notes
from ratchet.tasks.checks.preflight import preflight
from ratchet.tasks.graph.data_nodes import DEMONSTRATIONS
from ratchet.tasks.runtime import identities
from ratchet.tasks.runtime.identities import run_identity
from ratchet.tasks.runtime.runtime import Runtime
from tests.helpers import DOORS, opened_graph


def keys(workspace, *changes):
    """Builds a base, and returns the keys of the steps around it."""
    with opened_graph(workspace, *changes) as (graph, results):
        nodes = {"demonstrations": graph.checks.demonstrations[0], "base": graph.agents[0], "stage": graph.stages[0]}
        return {name: node.key(results) for name, node in (nodes | {"evaluation": graph.evaluation(0, DOORS)}).items()}


@pytest.mark.parametrize(
    ("change", "outdated"),
    [
        ("method.supervision.delta=0.25", {"stage"}),
        ("stages.0.name=other", {"stage"}),
        ("train.checkpoint_every=3", set()),
        ("model.microbatch_tokens=100000", {"base", "stage"}),
        (f"envs.{DOORS}.workers=1", {"stage", "evaluation"}),
        (f"envs.{DOORS}.call_seconds=9", set()),
        ("evaluation.temperature=0", {"evaluation"}),
        (f"envs.{DOORS}.evaluation_tasks=5", {"evaluation"}),
        ("seed=1", {"base", "stage", "evaluation"}),
        (f"envs.{DOORS}.max_turns=4", {"demonstrations", "base", "stage", "evaluation"}),
    ],
)
def test_a_change_outdates_only_what_depends_on_it(workspace, change, outdated):
    before, after = keys(workspace), keys(workspace, change)
    assert {step for step in before if before[step] != after[step]} == outdated


@pytest.mark.parametrize("library", ["torch", "transformers"])
def test_another_version_of_a_library_outdates_what_a_model_computed(workspace, monkeypatch, library):
    before = keys(workspace)
    monkeypatch.setattr(identities, "library_versions", lambda names: store.library_versions(names) | {library: "0"})
    after = keys(workspace)
    assert {step for step in before if before[step] != after[step]} == {"base", "stage", "evaluation"}


def test_source_that_is_not_there_cannot_be_part_of_a_key():
    with pytest.raises(FileNotFoundError):
        result_key("index", None, ["envs/moved.py"])


def test_all_of_the_source_is_part_of_a_key_even_behind_a_link(tmp_path):
    for folder in ("package", "elsewhere"):
        (tmp_path / folder).mkdir()
    (tmp_path / "package" / "tasks").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere" / "circle").symlink_to(tmp_path / "package")
    before = content_digest(tmp_path / "package", "*.py")
    (tmp_path / "elsewhere" / "new.py").touch()
    assert content_digest(tmp_path / "package", "*.py") != before


def test_a_file_that_changes_at_the_same_path_is_read_again(workspace):
    def kept(task, colour):
        (workspace.root / "own.jsonl").write_text(
            json.dumps({"task": task, "actions": ["read note", f"open {colour}"]})
        )
        key = keys(workspace, f"envs.{DOORS}.demonstrations=own.jsonl")["demonstrations"]
        return json.loads((workspace.store.path(key) / DEMONSTRATIONS).read_text())["task"]

    assert [kept(task, random.Random(task).choice(COLOURS)) for task in ("1", "2")] == ["1", "2"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (["model.device=cuda:99"], "CUDA devices"),
        (["model.name=."], "not a Hugging Face model folder"),
        (["model.name=./no/such/folder"], "neither a folder nor a model"),
        (["model.lora.targets=[q_prog]"], "Did you mean q_proj"),
        (["probes=[aime24]"], "ratchet data import aime DIR"),
        (["probes=[webshop]", "envs.webshop.data=official"], "ratchet data import webshop DIR"),
    ],
)
def test_what_would_stop_a_run_is_found_first(workspace, changes, message):
    with (
        Runtime(workspace, load_config(workspace.root, "laptop", changes)) as runtime,
        pytest.raises(RatchetError, match=message),
    ):
        preflight(runtime)


GYM_MODULE = """
import gymnasium, {helper}

class Game(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Text(9)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return "hello", dict()

gymnasium.register("{helper}-v0", Game)
"""


@pytest.mark.parametrize(("module", "name"), [("first", "first:Game"), ("second", "gym:second:second_helper-v0")])
def test_editing_what_an_environment_imports_makes_another_run(workspace, module, name):
    def identity(helper_text, *changes):
        (workspace.root / f"{module}_helper.py").write_text(helper_text)
        source_digest.cache_clear()
        with Runtime(workspace, load_config(workspace.root, "laptop", [f"probes=['{name}']", *changes])) as runtime:
            return run_identity(runtime)

    (workspace.root / f"{module}.py").write_text(GYM_MODULE.format(helper=f"{module}_helper"))
    before = identity("x = 1")
    (workspace.root / "unrelated.py").write_text("y = 1")
    assert identity("x = 1", "model.sampler_width=2") == before != identity("x = 2")


def notes(workspace, lines, *changes):
    (workspace.root / "own.jsonl").write_text("\n".join(map(json.dumps, lines)))
    own = [f"envs.{DOORS}.demonstrations=own.jsonl"] * bool(lines)
    with Runtime(workspace, load_config(workspace.root, "laptop", [*own, *changes])) as runtime:
        return "\n".join(coverage_notes(runtime, DOORS, workspace.root / "own.jsonl"))


def test_demonstrations_that_would_go_unused_are_reported(workspace):
    sayable, unsayable = ({"task": "7", "actions": [first, "open green"]} for first in ("read note", "hum"))
    assert "1 of 200 training tasks" in notes(workspace, [sayable])
    assert "of 2 demonstrations checked, 1 cannot be trained on" in notes(workspace, [sayable, unsayable])
    assert "train_tasks leaves out" in notes(workspace, [sayable], f"envs.{DOORS}.train_tasks=1")
    assert "cannot" not in notes(workspace, [unsayable], "prompt.actions=free")
    with pytest.raises(RatchetError, match="None of the demonstrations"):
        notes(workspace, [unsayable])


def test_cached_successes_that_could_never_be_used_are_reported(workspace):
    assert "16 draws from 200 tasks" in notes(workspace, [])
    assert "draws" not in notes(workspace, [], f"envs.{DOORS}.train_tasks=4")


def test_a_result_is_built_once_however_many_ask_at_once(tmp_path):
    builders = []

    def build(folder):
        builders.append(threading.get_ident())
        time.sleep(0.1)
        (folder / "answer").write_text("42")

    with ThreadPoolExecutor(4) as threads:
        folders = list(threads.map(lambda _: Store(tmp_path).get("key", build), range(4)))
    assert [(folder / "answer").read_text() for folder in folders] == ["42"] * 4
    assert len(builders) == 1


def test_a_step_that_fails_leaves_no_result(tmp_path):
    def build(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Store(tmp_path).get("key", build)
    assert [path.name for path in tmp_path.iterdir()] == [".locks"]
