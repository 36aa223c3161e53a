from contextlib import closing, contextmanager
from time import sleep

import psutil
import pytest

from ratchet.config.workspace import Workspace
from ratchet.storage.disk import remove_folder
from ratchet.storage.files import content_digest
from ratchet.tasks.graph import side_process
from ratchet.tasks.graph.data_nodes import Demonstrate
from ratchet.tasks.graph.node import SideJob
from ratchet.tasks.graph.results import Results
from ratchet.tasks.graph.side_process import SideProcess
from tests.helpers import Noted, make_workspace, opened_graph, run_plainly

PARAMS = """
model: {pocket: {episodes: {alfworld: 8, webshop: 8, scienceworld: 0}, width: 32}}
train: {steps: 1, tasks: 2, group_size: 2}
envs:
  alfworld: {train_tasks: 8, evaluation_tasks: 4, max_turns: 15}
  webshop: {train_tasks: 8, evaluation_tasks: 4}
stages: [{env: alfworld}, {env: webshop}]
publish: {enabled: false}
"""


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    (root := tmp_path_factory.mktemp("side")).joinpath("params.yaml").write_text(PARAMS)
    return root


@pytest.fixture
def workspace(root, monkeypatch):
    monkeypatch.setattr(side_process, "usable_cores", lambda: 2)
    remove_folder(Workspace(root).store.root)
    return Workspace(root)


@contextmanager
def with_side(workspace, *settings, progress=None):
    with opened_graph(workspace, *settings, progress=progress) as (graph, plain):
        side = SideProcess(plain.runtime)
        with closing(side):
            yield graph, Results(plain.runtime, plain.runner, side=side), side


def side_processes():
    living = (child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE)
    return [child for child in living if "ratchet.tasks.graph.side_program" in child.cmdline()]


@pytest.mark.parametrize(
    ("setting", "demonstrates", "evaluates"),
    [
        ("seed=0", True, True),
        ("model.threads=2", True, False),
        ("model.threads=null", True, False),
        ("model.name=some/pretrained", True, False),
        ("method.skills.kind=static", True, False),
        ("envs.alfworld.workers=1", False, False),
        ("engines.ray.address=local", False, False),
    ],
)
def test_what_a_side_process_may_take(workspace, setting, demonstrates, evaluates):
    with with_side(workspace, setting) as (_, _, side):
        jobs = [SideJob(Demonstrate("alfworld"), "alfworld", 1, needs_model) for needs_model in (False, True)]
        assert list(map(side.can_take, jobs)) == [demonstrates, evaluates]


def test_none_starts_for_little_work_one_core_or_a_users_own_code(workspace, monkeypatch, tmp_path):
    def starts(workspace):
        with with_side(workspace) as (graph, results, _):
            results.expect(graph.checks.demonstrations)
            return bool(side_processes())

    assert not starts(workspace)
    monkeypatch.setattr(side_process, "LEAST_EPISODES", 1)
    assert starts(workspace)
    assert not side_processes()
    assert not starts(make_workspace(tmp_path / "own"))
    monkeypatch.setattr(side_process, "usable_cores", lambda: 1)
    assert not starts(workspace)


def test_the_run_builds_what_a_dead_side_process_was_given(workspace, monkeypatch):
    monkeypatch.setattr(side_process, "LEAST_EPISODES", 1)
    with with_side(workspace, progress=(progress := Noted())) as (graph, results, _):
        results.expect(graph.checks.demonstrations[:1])
        [process] = side_processes()
        process.kill()
        results.gather(graph.checks.demonstrations)
        assert sorted(progress.titles) == ["Demonstrations: alfworld", "Demonstrations: webshop"]
        results.expect(graph.checks.demonstrations)
    with with_side(workspace) as (graph, results, _):
        results.expect(graph.checks.demonstrations)
        assert not side_processes()


@pytest.mark.slow
def test_a_run_is_the_same_to_the_byte_where_the_side_process_builds_all_that_it_can(workspace, monkeypatch):
    def stored():
        return {result.name: content_digest(result) for result in workspace.store.root.glob("[de]*-*")}

    def expect_and_wait(results, nodes):
        expect(results, nodes := list(nodes))
        while not all(workspace.store.has(node.key(results)) for node in nodes):
            assert side_processes()
            sleep(0.05)

    alone, expected, expect = run_plainly(workspace, "registry.name=one", name="one"), stored(), Results.expect
    remove_folder(workspace.store.root)
    monkeypatch.setattr(side_process, "LEAST_EPISODES", 1)
    monkeypatch.setattr(Results, "expect", expect_and_wait)
    shared = run_plainly(workspace, "registry.name=two", name="two", progress=(progress := Noted()))
    assert not [title for title in progress.titles if title.startswith(("Demonstrations", "Evaluating"))]
    assert shared.matrix == alone.matrix
    assert expected.items() <= stored().items()
    assert not side_processes()
