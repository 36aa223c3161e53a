import json
import shutil
import subprocess
import sys

import pytest
from mlflow import MlflowClient
from transformers import AutoModelForCausalLM, AutoTokenizer

from ratchet.cli.terminal import plain_console, show_matrix
from ratchet.config.workspace import Workspace
from ratchet.results.retention import retention_metrics
from ratchet.results.summary import Summary
from ratchet.storage.files import read_model
from tests.helpers import REPOSITORY, ratchet, run_plainly

ENVS = ["alfworld", "webshop", "scienceworld"]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    ratchet("init", "my wörk space", cwd=folder)
    return folder / "my wörk space"


@pytest.fixture(scope="module")
def smoke(root):
    return ratchet("run", "--profile", "smoke", "--name", "first", cwd=root)


def test_init_gives_the_repositorys_own_defaults_and_data(root):
    for name in ("params.yaml", "data.dvc", "dvc.yaml", "prefect.yaml"):
        assert (root / name).read_text() == (REPOSITORY / name).read_text(), f"{name} is out of date"
    status = subprocess.run(
        [sys.executable, "-m", "dvc", "status", "--json", "data.dvc"], cwd=root, capture_output=True, check=True
    )
    assert json.loads(status.stdout) == {}


def test_init_overwrites_nothing(root):
    before = (root / "params.yaml").read_text()
    (root / "params.yaml").write_text(before + "# mine\n")
    ratchet("init", cwd=root)
    assert (root / "params.yaml").read_text() == before + "# mine\n"


def test_the_smoke_run_writes_what_the_contract_says(root, smoke):
    folder = root / "runs" / "first"
    metrics = json.loads((folder / "metrics.json").read_text())
    assert (metrics["envs"], metrics["episodes"]) == (ENVS, [8, 8, 4])
    assert metrics["data"] == {"alfworld": "sample", "webshop": "sample", "scienceworld": "official"}
    assert [len(row) for row in metrics["success"]] == [3] * 4
    assert retention_metrics(metrics["success"], [[0], [1], [2]]).items() <= metrics.items()
    heads = [AutoModelForCausalLM.from_pretrained(folder / name / "model").lm_head.weight for name in ("base", *ENVS)]
    assert len({head.sum().item() for head in heads}) == 4
    assert AutoTokenizer.from_pretrained(folder / "webshop" / "model").chat_template
    assert smoke.stderr == ""
    assert all(shown in smoke.stdout for shown in ("after scienceworld", "BWT", f"Report: {folder / 'report.html'}"))


def test_the_same_name_again_recomputes_nothing_and_mlflow_has_everything_once(root, smoke):
    metrics = (root / "runs" / "first" / "metrics.json").read_text()
    shutil.rmtree(root / "runs" / "first" / "webshop")
    client = MlflowClient(f"sqlite:///{root}/.ratchet/mlflow.db")
    before = client.search_runs([client.get_experiment_by_name("ratchet").experiment_id])
    again = ratchet("run", "--profile", "smoke", "--name", "first", cwd=root / "data")
    assert "done in" not in again.stdout
    assert (root / "runs" / "first" / "metrics.json").read_text() == metrics
    assert (root / "runs" / "first" / "webshop" / "model" / "config.json").is_file()

    found = client.search_runs([client.get_experiment_by_name("ratchet").experiment_id])
    kept = [[(run.info.end_time, run.data.tags["prefect.flow_run"]) for run in runs] for runs in (before, found)]
    assert kept[0] == kept[1]
    assert all(page.startswith("http://127.0.0.1:4200/runs/flow-run/") for _, page in kept[0])
    runs = {run.info.run_name: run for run in found}
    parent, stages = runs.pop("first"), sorted(f"first/{env}" for env in ENVS)
    assert (len(found), sorted(runs), {run.info.status for run in found}) == (4, stages, {"FINISHED"})
    assert parent.data.params["stages.1.method.supervision.delta"] == "0.5"
    assert parent.data.metrics["acc"] == json.loads(metrics)["acc"]
    assert {"bwt", "fwt", "forgetting"} <= parent.data.metrics.keys()
    curve = sorted(client.get_metric_history(parent.info.run_id, "success/webshop"), key=lambda metric: metric.step)
    assert [metric.value for metric in curve] == [row[1] for row in json.loads(metrics)["success"]]
    assert {file.path for file in client.list_artifacts(parent.info.run_id)} == {
        "metrics.json",
        "report.html",
        "data-docs",
        "dvc",
    }
    for run in runs.values():
        assert run.data.tags["mlflow.parentRunId"] == parent.info.run_id
        assert {"success", "trigger_rate", "expert_tokens", "speed/episodes_per_second"} <= run.data.metrics.keys()
        assert sorted(metric.value for metric in client.get_metric_history(run.info.run_id, "lambda")) == [0.98, 1]
    assert "loss/imitation" in runs["first/alfworld"].data.metrics


def test_slim_audits_every_stage_of_the_smoke_run_and_search_qa(root, smoke, capsys):
    """After the plain run, whose demonstrations and base it takes from the store."""
    stages = f"stages={json.dumps([{'env': env} for env in (*ENVS, 'searchqa')])}"
    small = "envs.searchqa={train_tasks: 8, evaluation_tasks: 8}"
    method = "method={backbone: {rounds: 2}, skills: {kind: slim}, retention: {unplayable: [scienceworld]}}"
    unshared = ("registry.enabled=false", "publish.enabled=false")
    run = run_plainly(Workspace(root), method, stages, small, *unshared, name="slim", profile="smoke")
    show_matrix(plain_console(), read_model(run.folder.metrics, Summary))
    assert "no skills" in capsys.readouterr().out
    for env in (*ENVS, "searchqa"):
        lines = (root / "runs" / "slim" / env / "lifecycle.jsonl").read_text().splitlines()
        decisions = list(map(json.loads, lines))
        assert decisions
        assert all(one["skill"].startswith(env) and one["step"] == 2 for one in decisions)
        assert any(one["in_training"] for one in decisions)


def test_a_dry_run_prints_the_resolved_settings_and_writes_nothing(tmp_path):
    shutil.copy(REPOSITORY / "params.yaml", tmp_path)
    shown = ratchet("run", "--dry-run", "--set", "method.supervision.delta=0.25", cwd=tmp_path).stdout
    assert shown.count("delta: 0.25") == 3
    assert [path.name for path in tmp_path.iterdir()] == ["params.yaml"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "--set", "train.stpes=3"], "Did you mean steps?"),
        (["run", "--profile", "smok"], "Did you mean smoke?"),
        (["run", "--profile", "gone.yaml"], "Cannot read gone.yaml"),
        (["run", "--name", "../x"], "Bad run name"),
        (["run", "--set", "envs.alfworld.data=official"], "ratchet data import alfworld DIR"),
        (["run", "--from", "nope"], "There is no run 'nope'"),
        (["sweep", "--set", "sweep.space={train.stpes: [1, 2]}"], "Did you mean steps?"),
        (["deploy"], "Set PREFECT_API_URL"),
        (["play", "alfworld", "nope"], "There is no task 'nope'"),
        (["play", "alfworld", "gone/game.tw-pddl"], "Cannot read"),
        (["init", "params.yaml"], "File exists"),
    ],
)
def test_bad_input_gets_one_line_and_exit_code_two(root, arguments, message):
    failed = ratchet(*arguments, cwd=root, expect=2)
    assert (failed.stdout, failed.stderr.count("\n")) == ("", 1)
    assert message in failed.stderr


def test_a_service_that_is_down_does_not_exit_as_a_regression_does(tmp_path):
    (tmp_path / "params.yaml").write_text('stages: [{env: "down:Down"}]')
    (tmp_path / "down.py").write_text(
        "from ratchet.envs import Environment, EnvironmentFaultError\n"
        "class Down(Environment):\n"
        "    def all_tasks(self, split): raise EnvironmentFaultError('The desk is down.')\n"
        "    start = all_tasks\n"
    )
    assert "The desk is down." in ratchet("play", "down:Down", "1", cwd=tmp_path, expect=2).stderr


def test_outside_a_workspace(tmp_path):
    assert "`ratchet init` makes one" in ratchet("run", cwd=tmp_path, expect=2).stderr


def test_a_missing_java_is_reported_before_anything_starts(root, tmp_path):
    failed = ratchet("run", cwd=root, env={"PATH": str(tmp_path)}, expect=2)
    assert (failed.stdout, "apt-get install default-jre-headless" in failed.stderr) == ("", True)
    failed = ratchet("run", "--set", "stages=[{env: webshop}]", cwd=root, env={"PATH": str(tmp_path)}, expect=2)
    assert "model.pocket.episodes.scienceworld=0" in failed.stderr


def test_play_prints_one_object_a_line(root, tmp_path):
    game = min((root / "data").rglob("game.tw-pddl"))
    shown = ratchet("play", "alfworld", game, "--json", cwd=tmp_path, stdin="inventory\r\n\n").stdout
    start, carrying, blank = map(json.loads, shown.splitlines())
    assert {"observation", "actions", "score", "done", "success"} <= start.keys()
    assert "Your task is to" in start["observation"]
    assert "inventory" in start["actions"]
    assert (carrying["observation"], blank["observation"]) == ("You are not carrying anything.", "Nothing happens.")


def test_help_imports_no_heavy_library(tmp_path):
    imported = ratchet("--help", cwd=tmp_path, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr.split()
    assert "typer" in imported
    assert not {"torch", "prefect", "mlflow", "pydantic", "numpy"} & set(imported)
