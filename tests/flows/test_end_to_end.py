"""Whole runs as users start them: from installed packages, two at once, and with a kill in the middle."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psutil
import pytest

from tests.helpers import DOORS, RATCHET, REPOSITORY, make_workspace, ratchet

pytestmark = pytest.mark.slow
UV = os.environ.get("UV", "uv")


def metrics_of(root, name):
    return json.loads((root / "runs" / name / "metrics.json").read_text())


def weights_of(root, name):
    return (root / "runs" / name / "ColourDoors" / "model" / "model.safetensors").read_bytes()


def test_two_first_runs_at_once(workspace, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with ThreadPoolExecutor(2) as threads:
        finished = list(threads.map(lambda seed: ratchet("run", "--set", f"seed={seed}", cwd=workspace.root), (1, 2)))
    assert [one.stderr for one in finished] == ["", ""]
    assert len(list(workspace.root.glob("runs/*/metrics.json"))) == 2
    # Later workspaces start from the cached database, so it must hold nothing of this one.
    databases = [workspace.private / "prefect" / "prefect.db", *tmp_path.glob("cache/ratchet/*.db")]
    assert [sqlite3.connect(one).execute("SELECT count(*) FROM flow_run").fetchone()[0] for one in databases] == [4, 0]


def test_a_killed_run_resumes_to_the_weights_of_an_unbroken_one(workspace, tmp_path):
    arguments = ["run", "--name", "n", "--set", "train={steps: 150, checkpoint_every: 3}"]
    unbroken = make_workspace(tmp_path / "unbroken").root
    ratchet(*arguments, cwd=unbroken)

    with subprocess.Popen([RATCHET, *arguments], cwd=workspace.root, stdout=subprocess.DEVNULL) as running:
        while not list(workspace.private.glob("resume/*/step-*")):
            assert running.poll() is None
            time.sleep(0.02)
        for process in (*psutil.Process(running.pid).children(recursive=True), running):
            process.send_signal(signal.SIGKILL)
    assert not list(workspace.store.root.glob("stage-*"))
    ratchet(*arguments, cwd=workspace.root)

    assert weights_of(workspace.root, "n") == weights_of(unbroken, "n")
    assert metrics_of(workspace.root, "n") == metrics_of(unbroken, "n")
    refused = ratchet(*arguments, "--set", "seed=3", cwd=workspace.root, expect=2)
    assert "seed: was 0, now 3" in refused.stderr


def test_ctrl_c_stops_cleanly_and_leaves_no_process(workspace):
    command, pipes = [RATCHET, "run", "--set", "train.steps=5000"], dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    restore_interrupt = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        command, cwd=workspace.root, text=True, process_group=0, preexec_fn=restore_interrupt, **pipes
    ) as running:
        next(line for line in running.stdout if line.startswith("Training"))
        children = psutil.Process(running.pid).children(recursive=True)
        os.killpg(running.pid, signal.SIGINT)
        shown, errors = running.communicate(timeout=120)
    assert (running.returncode, errors) == (130, "")
    assert "goes on from the last checkpoint" in shown
    assert children
    assert psutil.wait_procs(children, timeout=10)[1] == []


def test_question_stages_with_probes_and_an_environment_with_no_expert(workspace, archives):
    root = workspace.root
    (root / "bare.py").write_text(
        "from colour_doors import ColourDoors\n\nclass Bare(ColourDoors):\n    def expert(self, task): return None\n"
    )
    ratchet("data", "import", "aime", archives("aime"), cwd=root)
    changes = [
        "stages=[{env: searchqa}, {env: deepsearch}, {env: 'bare:Bare', name: 'my env (v2) {x}'}]",
        f"model.pocket.episodes={{searchqa: 50, deepsearch: 50, '{DOORS}': 0}}",
        "envs={searchqa: {train_tasks: 50, evaluation_tasks: 9}, deepsearch: {train_tasks: 50, evaluation_tasks: 9}}",
        "envs.aime24={evaluation_tasks: 3, evaluation_samples: 4}",
        "envs.aime25={evaluation_tasks: 2}",
    ]
    shown = ratchet(
        "run", "--profile", "aime", "--name", "n", *(f"--set={change}" for change in changes), cwd=root
    ).stdout
    metrics = metrics_of(root, "n")
    assert metrics["envs"] == ["searchqa", "deepsearch", "bare:Bare", "aime24", "aime25"]
    assert metrics["episodes"] == [9, 9, 100, 12, 4]
    assert metrics["acc"] == pytest.approx(sum(metrics["success"][-1][:3]) / 3)
    assert "bare:Bare has no demonstrations, so TSRL will use the policy's own cached successes." in shown


def wheel(folder):
    subprocess.run([UV, "build", "--quiet", "--out-dir", folder, REPOSITORY], check=True)
    return next(folder.glob("*.whl"))


def git_url(folder):
    """Of a repository that holds the working tree as it is now, links included."""
    listed = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.run(listed, cwd=REPOSITORY, capture_output=True, text=True, check=True).stdout.splitlines():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(REPOSITORY / name, folder / name, follow_symlinks=False)
    for command in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=t", "-c", "user.email=t@example.com", "commit", "-m", "t"],
    ):
        subprocess.run(["git", *command], cwd=folder, check=True, capture_output=True)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_package_makes_a_workspace_and_runs(source, tmp_path):
    environment, versions = tmp_path / "venv", tmp_path / "versions.txt"
    subprocess.run([UV, "venv", "--quiet", "--python", sys.executable, environment], check=True)
    export = [UV, "export", "--quiet", "--frozen", "--no-emit-project", "--no-hashes", "--output-file", versions]
    subprocess.run(export, cwd=REPOSITORY, check=True)
    install = [UV, "pip", "install", "--quiet", "--python", environment, "--constraint", versions]
    subprocess.run([*install, source(tmp_path / "source")], cwd=tmp_path, check=True)
    [packages] = environment.glob("lib/*/site-packages")
    assert not any((packages / name).exists() for name in ("flows", "tasks", "models"))

    ratchet("init", "work", cwd=tmp_path, program=environment / "bin" / "ratchet")
    (tmp_path / "work" / "tasks.py").write_text("raise SystemExit('the wrong tasks')")
    ratchet("run", "--profile", "smoke", "--name", "n", cwd=tmp_path / "work", program=environment / "bin" / "ratchet")

    assert len(metrics_of(tmp_path / "work", "n")["success"]) == 4
    shutil.rmtree(environment)
