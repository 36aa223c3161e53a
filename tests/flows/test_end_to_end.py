"""Whole runs as users start them: from installed packages, and two at once."""

import json
import os
import shlex
import shutil
import sqlite3
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ratchet.results.history import read_history
from ratchet.storage.files import content_digest
from tests.helpers import DOORS, REPOSITORY, code_blocks, ratchet
from tests.loopback import attempts_to_leave, run_on_loopback

pytestmark = pytest.mark.slow
UV = os.environ.get("UV", "uv")
KEY = "k3y-that-must-n0t-be-kept"


def metrics_of(root, name):
    return json.loads((root / "runs" / name / "metrics.json").read_text())


def test_two_first_runs_at_once(workspace):
    with ThreadPoolExecutor(2) as threads:
        finished = list(threads.map(lambda seed: ratchet("run", "--set", f"seed={seed}", cwd=workspace.root), (1, 2)))
    assert [one.stderr for one in finished] == ["", ""]
    assert len(list(workspace.root.glob("runs/*/metrics.json"))) == 2
    database = sqlite3.connect(workspace.private / "prefect" / "prefect.db")
    assert database.execute("SELECT count(*) FROM flow_run").fetchone() == (4,)


@pytest.mark.usefixtures("migrated_prefect")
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


def installed_wheel(folder):
    """The folder of programs of a new environment."""
    environment, versions = folder / "venv", folder / "versions.txt"
    subprocess.run([UV, "venv", "--quiet", "--python", sys.executable, environment], check=True)
    export = [UV, "export", "--quiet", "--frozen", "--no-emit-project", "--no-hashes", "--output-file", versions]
    subprocess.run(export, cwd=REPOSITORY, check=True)
    install = [UV, "pip", "install", "--quiet", "--python", environment, "--constraint", versions]
    subprocess.run([*install, wheel(folder / "source")], cwd=folder, check=True)
    [packages] = environment.glob("lib/*/site-packages")
    assert not any((packages / name).exists() for name in ("flows", "tasks", "models"))
    lend_bytecode(Path(sysconfig.get_path("purelib")), packages)
    return environment / "bin"


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    yield (folder := installed_wheel(tmp_path_factory.mktemp("installed")))
    shutil.rmtree(folder.parent)


def lend_bytecode(ours, theirs):
    """Or the libraries would be compiled all over again. Python ignores what does not match its source file."""
    for cache in ours.rglob("__pycache__"):
        if (copy := theirs / cache.relative_to(ours)).parent.is_dir():
            copy.mkdir(exist_ok=True)
            for file in cache.glob("*.pyc"):
                shutil.copyfile(file, copy / file.name)


def test_an_install_from_git_has_the_files_of_the_wheel(tmp_path):
    install = [UV, "pip", "install", "--quiet", "--no-deps", "--python", sys.executable, "--target"]
    for source in (git_url, wheel):
        subprocess.run(
            [*install, source.__name__, source(tmp_path / f"{source.__name__}-source")], cwd=tmp_path, check=True
        )
    assert (tmp_path / "git_url/ratchet/flows/continual.py").is_file()
    assert content_digest(tmp_path / "git_url/ratchet") == content_digest(tmp_path / "wheel/ratchet")


@pytest.mark.xdist_group("tutorial")
@pytest.mark.usefixtures("migrated_prefect")
def test_the_readmes_own_task_trains_a_pretrained_model_from_a_wheel(tmp_path, programs):
    [params] = code_blocks(REPOSITORY / "README.md", "yaml")
    assert len(params.splitlines()) <= 10
    (tmp_path / "params.yaml").write_text(params)
    shutil.copy(REPOSITORY / "examples/teams.jsonl", tmp_path)
    briefly = ["train={steps: 3, tasks: 4}", "envs.teams.evaluation_tasks=2", "registry.enabled=false"]
    briefly += ["method.retention.anchor={samples: 2, tokens: 4}", "probes.0={samples: 2, tokens: 4, tolerance: 9}"]
    ratchet("run", "--name=n", *(f"--set={one}" for one in briefly), cwd=tmp_path, program=programs / "ratchet")
    first, *_, last = (step["loss/imitation"] for step in read_history(tmp_path / "runs/n/teams"))
    assert last < first


@pytest.mark.xdist_group("tutorial")
def test_the_tutorial_runs_from_a_wheel_with_no_connection_beyond_loopback_and_writes_down_no_key(tmp_path, programs):
    page = REPOSITORY / "docs/quickstart.md"
    (home := tmp_path / "home").mkdir()
    (work := tmp_path / "work").mkdir()
    (work / "tasks.py").write_text("raise SystemExit('the wrong tasks')")
    python = (f"python -c {shlex.quote(code)} 2>&1" for code in code_blocks(page, "python"))
    script = "\n".join([*code_blocks(page, "sh"), *python, "cat /proc/net/snmp /proc/net/snmp6 > ../counters"])
    # Without the switches that the tests have set, since Ratchet must turn telemetry off by itself.
    plain = {name: os.environ[name] for name in ("JAVA_HOME", "OMP_WAIT_POLICY") if name in os.environ}
    places = {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}", "HOME": str(home), "CHECKOUT": str(REPOSITORY)}
    keys = dict.fromkeys(("OPENAI_API_KEY", "HF_TOKEN", "AWS_SECRET_ACCESS_KEY"), KEY)
    finished = run_on_loopback(["sh", "-ec", script], cwd=tmp_path, env=plain | places | keys)

    assert len(metrics_of(work, "first")["success"]) == 4
    assert metrics_of(work, "doors")["acc"] > metrics_of(work, "doors")["success"][0][0]
    assert len(list(work.glob("runs/methods/*/metrics.json"))) == 4
    for said in (
        "sft against grpo",
        "--profile tuning-best",
        "**doors against methods/sft",
        "That is the recorded score.",
        "'read note'",
    ):
        assert said in finished.stdout
    assert (finished.stderr, attempts_to_leave((tmp_path / "counters").read_text())) == ("", {})
    assert KEY not in finished.stdout
    files = (path for folder in (work, home) for path in folder.rglob("*") if path.is_file())
    assert [path for path in files if KEY.encode() in path.read_bytes()] == []
