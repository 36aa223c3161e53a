"""One sweep as a user runs it: killed, resumed with two workers, and then looked at in a real browser."""

import json
import shutil
import subprocess
import time

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from ratchet.tasks.tracking.tracker import Tracker
from tests.helpers import RATCHET, Noted, door_stages, make_workspace, put_under_dvc, ratchet, run_plainly, tracked_runs
from tests.services import free_ports

pytestmark = pytest.mark.slow
SPACE = "{stages.1.method.supervision.delta: {low: 0, high: 0.9}, stages.1.train.steps: {low: 20, high: 40}}"
COMMAND = ["sweep", "--name", "s", "--set", door_stages("a", "b"), "--set", f"sweep.space={SPACE}"]


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    workspace = put_under_dvc(make_workspace(tmp_path_factory.mktemp("sweep") / "my wörk space"))
    with subprocess.Popen(
        [RATCHET, *COMMAND, "--workers", "2"], cwd=workspace.root, stdout=subprocess.DEVNULL
    ) as running:
        while not (lost := workspace.root / "runs/s/trials/1/profile.yaml").exists():
            assert running.poll() is None
            time.sleep(0.02)
        children = psutil.Process(running.pid).children(recursive=True)
        running.kill()
    assert [child for child in psutil.wait_procs(children, timeout=30)[1] if child.status() != "zombie"] == []
    assert not lost.with_name("metrics.json").exists()
    before = lost.read_text()
    assert ratchet(*COMMAND, "--trials", 5, "--workers", 2, cwd=workspace.root).stderr == ""
    assert lost.read_text() == before
    return workspace


@pytest.fixture(scope="module")
def results(swept):
    return json.loads((swept.root / "runs" / "s" / "sweep.json").read_text())


def test_the_lost_trial_is_run_and_none_is_repeated(results):
    assert [(trial["number"], trial["state"]) for trial in results["trials"]] == [(n, "complete") for n in range(5)]
    assert len({tuple(trial["settings"].values()) for trial in results["trials"]}) == 5


def test_what_trials_share_is_computed_and_published_once(swept):
    kinds = [path.name.partition("-")[0] for path in swept.store.root.iterdir()]
    assert [kinds.count(kind) for kind in ("demonstrations", "checks", "base", "stage")] == [1, 1, 1, 1 + 5]
    assert len(list(swept.root.glob("data/published/demonstrations/*.dvc"))) == 1


def test_each_run_is_under_the_right_parent(swept, results):
    client = Tracker(swept).client
    [sweep], trials = tracked_runs(client, "sweep"), tracked_runs(client, "trial")
    assert [trial.data.tags["mlflow.parentRunId"] for trial in trials] == [sweep.info.run_id] * 5
    for trial in trials:
        row = results["trials"][int(trial.info.run_name.partition(":")[0])]
        stages = [
            run for run in tracked_runs(client, "stage") if run.data.tags["mlflow.parentRunId"] == trial.info.run_id
        ]
        assert [run.data.metrics["steps_done"] for run in stages] == [4, row["settings"]["stages.1.train.steps"]]
        assert [run.info.run_name for run in stages] == [f"s/trials/{row['number']}/{name}" for name in "ab"]
        deltas = [float(run.data.tags["delta"]) for run in stages]
        assert deltas[1] == row["settings"]["stages.1.method.supervision.delta"]
        assert {float(delta) for delta in trial.data.tags["delta"].split(", ")} == {*deltas}
        assert (trial.data.metrics["objective"], trial.info.status) == (row["objective"], "FINISHED")
    files = {file.path for file in client.list_artifacts(sweep.info.run_id)}
    assert files == {"history.png", "settings.png", "trade-off.png", "sweep.json", "s-best.yaml"}


def test_the_best_profile_is_the_best_trial(swept, results):
    progress, best = Noted(), results["trials"][results["best"][0]]
    assert best["objective"] == max(trial["objective"] for trial in results["trials"])
    assert best["objective_by_stage"][-1] == pytest.approx(best["objective"])
    run = run_plainly(swept, "evaluation.split=validation", profile="s-best", progress=progress)
    assert (progress.trained(), json.loads(run.folder.metrics.read_text())["acc"]) == ([], best["acc"])


def test_ratchet_ui_shows_the_trials_side_by_side_and_leaves_no_process(swept, results):
    mlflow_port, prefect_port, *_ = free_ports().values()
    command = [RATCHET, "ui", "--no-browser", "--mlflow-port", mlflow_port, "--prefect-port", prefect_port]
    with subprocess.Popen(command, cwd=swept.root, stdout=subprocess.PIPE, text=True) as running:
        try:
            mlflow, prefect = (running.stdout.readline().split()[1] for _ in range(2))
            children = psutil.Process(running.pid).children(recursive=True)
            with sync_playwright() as driver:
                browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
                page = browser.new_page(viewport={"width": 2400, "height": 1000})
                page.route(lambda url: not url.startswith("http://127.0.0.1:"), lambda route: route.abort())
                page.goto(mlflow)
                for column in ("method", "delta", "anneal_steps"):
                    header = page.get_by_role("columnheader").filter(has_text=column)
                    expect(header.first).to_be_visible(timeout=120_000)
                page.get_by_role("button", name="Ratchet runs").click(timeout=120_000)
                page.get_by_text("Sweep s", exact=True).click()
                for column in ("objective", "delta", "steps"):
                    expect(page.get_by_role("columnheader").filter(has_text=column).first).to_be_visible(timeout=60_000)
                expect(page.get_by_text("5 matching runs")).to_be_visible(timeout=60_000)
                top = page.locator("[row-index='0']").get_by_text(": delta=").inner_text()
                assert int(top.partition(":")[0]) in results["best"]
                assert "ratchet-sweep" in page.request.post(f"{prefect}/api/flows/filter", data={}).text()
        finally:
            running.terminate()
    assert (running.returncode, psutil.wait_procs(children, timeout=60)[1]) == (0, [])
