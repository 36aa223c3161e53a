import json

import pytest

from ratchet.common.errors import RatchetError
from ratchet.config.loading import load_layer
from ratchet.config.study import Study
from ratchet.results.arm_lookup import find_arms
from ratchet.results.comparison import compare, mean_cost
from ratchet.tasks.tracking.tracker import Tracker
from tests.helpers import DOORS, Noted, Stopping, door_stages, make_workspace, study_plainly, tracked_runs

SMALL = (door_stages("a", "b"), f"envs.{DOORS}.evaluation_tasks=10", "train.checkpoint_every=2", "study.seeds=[5]")
METHODS = ("tsrl", "tsrl+guard")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return make_workspace(tmp_path_factory.mktemp("study") / "my wörk space")


def planned(workspace, *settings, methods=()):
    return Study(workspace.root, load_layer(workspace.root, "laptop", settings), methods)


def test_a_name_is_its_kinds_and_no_others_under_the_shared_settings(workspace):
    shared = "method={supervision: {kind: tsrl, delta: 0.5}, retention: {kind: guard}}"
    study = planned(workspace, shared, methods=["sft", "dapo+tsrl+triage"])
    sft, all_three = (config.stages[0].method for config in study.configs.values())
    assert [own.kind for _, own in sft] == ["none", "sft", "outcome", "none", "none"]
    assert [own.kind for _, own in all_three] == ["dapo", "tsrl", "triage", "none", "none"]
    assert (all_three.supervision.delta, study.seeds) == (0.5, [0, 1, 2])
    own = planned(workspace, "stages.0.method.supervision={kind: tsrl, delta: 0.25}").configs
    assert [config.stages[0].method.supervision.kind for config in own.values()] == ["none", "tsrl"]
    assert (list(own), own["tsrl"].stages[0].method.supervision.delta) == (["grpo", "tsrl"], 0.25)


@pytest.mark.parametrize(
    ("settings", "methods", "message"),
    [
        ([], ["grpo", "tsrll"], "Did you mean tsrl?"),
        ([], ["grpo", "dapo+gigpo"], "two kinds of backbone"),
        ([], ["grpo", "sft+triage"], r"'sft\+triage': .*no backbone"),
        ([], ["grpo"], "two methods or more"),
        (["study.methods={a: {}, b: {train: {step: 1}}}"], [], "'b': .*Did you mean steps?"),
        (["study.methods={a: {}, ../b: {}}"], [], "cannot name a folder"),
        (["study.methods={a: {}, b: {seed: 1}}"], [], "cannot set seed"),
        (["study.methods={a: {}, b: {train: {steps: 4}}}"], [], "come to the same settings"),
        (["study.seeds=0"], [], "study.seeds"),
        (["study.detect=0"], [], "study.detect"),
    ],
)
def test_a_slip_in_any_method_is_refused_before_the_first_runs(workspace, settings, methods, message):
    with pytest.raises(RatchetError, match=message):
        planned(workspace, *settings, methods=methods)


def test_a_study_shares_what_it_can_resumes_and_grows(home):
    with pytest.raises(KeyboardInterrupt):
        study_plainly(home, *SMALL, methods=METHODS, progress=Stopping("b", 2))
    comparison = study_plainly(home, *SMALL, methods=METHODS, progress=(resumed := Noted()))
    # The guard has nothing to protect in the first stage, so both methods have the same one.
    assert (resumed.trained(), resumed.steps, "Base model" in resumed.titles) == (["b", "b"], [3, 4, 1, 2, 3, 4], False)
    assert [(one.arm, one.seeds, one.tasks) for one in comparison.differences] == [("tsrl+guard", 1, 10)]
    assert mean_cost(comparison.arms[0]).episodes == 2 * 4 * 4 * 4

    study_plainly(home, *SMALL, "study.detect=10", methods=("tsrl", "sft"), progress=(grown := Noted()))
    [folder] = home.root.glob("runs/study-laptop-*")
    assert grown.trained() == ["a", "b"]
    assert {file.suffix for file in folder.glob("comparison.*")} == {".html", ".md", ".csv", ".json", ".tex"}
    assert json.loads((folder / "comparison.json").read_text())["detect"] == 0.1
    tsrl, sft = compare(find_arms([f"{folder.name}/tsrl+guard", f"{folder.name}/sft"], home.root)).arms
    assert (mean_cost(sft).episodes, mean_cost(sft).expert_tokens > mean_cost(tsrl).expert_tokens) == (0, True)

    client = Tracker(home).client
    [study], runs = tracked_runs(client, "study"), tracked_runs(client, "run")
    assert [(run.info.run_name, run.data.tags["mlflow.parentRunId"]) for run in runs] == [
        (f"{method}-seed5", study.info.run_id) for method in (*METHODS, "sft")
    ]
    assert client.search_registered_models() == []


def test_a_run_that_fails_is_named_and_the_others_go_on(home):
    methods = "study.methods={wild: {train: {learning_rate: 1.0e+30}}, tame: {}}"
    with pytest.raises(RatchetError, match=r"1 of the study's runs failed(.|\n)*wild-seed5: "):
        study_plainly(home, *SMALL, methods, name="failing")
    assert (home.root / "runs/failing/tame-seed5/metrics.json").is_file()

    for change, message in (
        ("train: {tasks: 2}", "'tame-seed5' exists with"),
        ("evaluation: {split: validation}", "paired"),
    ):
        with pytest.raises(RatchetError, match=message):
            edited = f"study.methods={{new: {{}}, tame: {{{change}}}}}"
            study_plainly(home, *SMALL, edited, name="failing", progress=(progress := Noted()))
        assert progress.titles == []
