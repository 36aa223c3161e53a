"""`dvc repro` as users run it, with a remote on a real S3 server."""

import json
import re
import shutil
from pathlib import Path

import pytest

from ratchet.cli import shipping
from ratchet.config.workspace import Workspace
from ratchet.results.arm_lookup import find_arms
from ratchet.results.comparison import compare
from ratchet.storage.files import content_digest
from ratchet.tasks.agents.evaluation import measure
from ratchet.tasks.agents.lookup import require_agent
from ratchet.tasks.tracking.registry import Registry
from ratchet.tasks.tracking.tracker import Tracker
from tests.helpers import (
    DOORS,
    DOORS_PARAMS,
    Noted,
    door_stages,
    dvc,
    git,
    make_workspace,
    put_under_dvc,
    ratchet,
    run_plainly,
)

pytestmark = pytest.mark.slow
STAGES = f"""stages:
- {{env: "{DOORS}", name: first}}
- {{env: "{DOORS}", name: "my env (v2)", method: {{supervision: {{delta: 0.0}}}}}}
"""
LAST = "my-env-v2-aa4f73"


def ran(finished):
    return re.findall(r"Running stage '(.*)'", finished.stdout)


def use_the_pulled_agents(clone, export):
    """The clone has no run, no store and no MLflow, only what DVC has brought."""
    last, success = f"outputs/agents/{LAST}", json.loads(Path("outputs/report/metrics.json").read_text())["success"]
    shipping.export(last, export)
    assert (export / "model.safetensors").read_bytes() == Path(last, "model/model.safetensors").read_bytes()
    assert require_agent(str(export), clone).record.scores[DOORS].success == success[-1][0]
    measured = measure(clone, "outputs")
    assert measured.recorded == {DOORS: success[-1][0]} == {DOORS: measured.summary.success[0][0]}
    settings = door_stages("third"), "registry.enabled=false", "publish.enabled=false"
    run = run_plainly(clone, *settings, origin=last, name="more", progress=(noted := Noted()))
    assert (noted.trained(), [[row[DOORS].success] for row in run.matrix[:3]]) == (["third"], success)
    [difference] = compare(find_arms(["outputs", "more"], clone.root)).differences
    assert (difference.baseline, difference.value) == pytest.approx((success[-1][0], run.matrix[3][DOORS].success))


def test_repro_push_pull_in_a_new_clone_and_an_experiment(servers, tmp_path, monkeypatch):
    s3 = {name: value for name, value in servers.items() if name.startswith("AWS_")}
    workspace = make_workspace(tmp_path / "my wörk space")
    root = workspace.root
    (root / "params.yaml").write_text(DOORS_PARAMS.partition("stages:")[0] + STAGES)
    put_under_dvc(workspace)
    # This process may have imported the environment's module from another test's workspace.
    ratchet("dvc", "write", cwd=root)

    assert ran(dvc("repro", cwd=root))[1:] == ["check", "base", "train-first", f"train-{LAST}", "report"]
    assert ran(dvc("repro", cwd=root)) == []
    dvc("remote", "add", "--default", "s3", "s3://ratchet/pipeline", cwd=root)
    dvc("push", cwd=root, env=s3)
    git("add", ".", cwd=root)
    git("commit", "--message", "Train", cwd=root)

    git("clone", root, clone := tmp_path / "clone", cwd=tmp_path)
    dvc("pull", cwd=clone, env=s3)
    shutil.rmtree(root / "outputs/checks/data-docs")
    assert content_digest(clone / "outputs") == content_digest(root / "outputs")
    with monkeypatch.context() as within:
        within.chdir(pulled := shutil.copytree(clone, tmp_path / "pulled"))
        use_the_pulled_agents(Workspace(pulled), tmp_path / "export")
    assert ran(dvc("repro", cwd=clone)) == []
    changed = dvc("exp", "run", "-S", "stages.1.method.supervision.delta=0.75", cwd=clone)
    assert (ran(changed), changed.stdout.count("Training: ")) == ([f"train-{LAST}", "report"], 1)

    assert not Registry(Tracker(Workspace(clone)).client, Workspace(clone), "ratchet").versions()
    assert len(Registry(Tracker(workspace).client, workspace, "ratchet").versions()) == 2

    # The flow, with nothing in common but the settings, gives the same weights.
    flow = make_workspace(tmp_path / "flow").root
    (flow / "params.yaml").write_text((clone / "params.yaml").read_text())
    ratchet("run", "--name", "n", cwd=flow, env={"PREFECT_API_URL": servers["PREFECT_API_URL"]})
    weights = [
        at / "model"
        for at in (flow / "runs/n/my env (v2)", clone / "outputs/agents" / LAST, root / "outputs/agents" / LAST)
    ]
    assert content_digest(weights[0]) == content_digest(weights[1]) != content_digest(weights[2])

    shown = json.loads(dvc("metrics", "show", "--json", cwd=clone).stdout)[""]["data"]
    assert (
        shown["outputs/report/scores.json"]["data"]["acc"]
        == json.loads((flow / "runs/n/metrics.json").read_text())["acc"]
    )
    plots = json.loads(dvc("plots", "show", "--json", cwd=clone).stdout)
    assert "errors" not in plots
    assert [len(plot[0]["content"]["data"]["values"]) for plot in plots["data"].values()] == [2 * 2, 8 * 3]

    # The clone lies elsewhere and has stored none of these stages, so it trains them all again.
    git("checkout", ".", cwd=clone)
    assert dvc("repro", "--force", cwd=clone).stdout.count("Training: ") == 2
    assert (clone / "dvc.lock").read_text() == (root / "dvc.lock").read_text()
