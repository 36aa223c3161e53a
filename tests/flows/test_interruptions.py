"""`ratchet run` is killed, stopped, or runs out of disk."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import psutil
import pytest

from benchmarks import kill_points
from tests.flows.full_disk_scenario import SETTINGS
from tests.helpers import RATCHET, REPOSITORY, ratchet, run_plainly

pytestmark = pytest.mark.slow


def started(command, workspace):
    """As from a terminal, in a process group of its own."""
    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    restore_interrupt = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    return subprocess.Popen(
        command, cwd=workspace.root, text=True, process_group=0, preexec_fn=restore_interrupt, **pipes
    )


def steps_recorded(workspace):
    address = f"{(workspace.private / 'mlflow.db').as_uri()}?mode=ro"
    # At first there is no database, and then no table.
    with suppress(sqlite3.OperationalError), closing(sqlite3.connect(address, uri=True)) as database:
        return database.execute("SELECT count(*) FROM metrics WHERE key = 'steps_done'").fetchone()[0]
    return 0


@pytest.mark.xdist_group("kills")
def test_a_run_with_all_five_axes_that_is_killed_twice_ends_as_an_unbroken_one(tmp_path):
    assert kill_points.trials(tmp_path, kills=2, seed=1) == []


@pytest.mark.parametrize(("number", "send"), [(signal.SIGINT, os.killpg), (signal.SIGTERM, os.kill)])
@pytest.mark.usefixtures("migrated_prefect")
def test_a_signal_saves_says_how_to_resume_and_leaves_no_process(workspace, number, send):
    command = [RATCHET, "run", "--set", "train={steps: 5000, checkpoint_every: 5000}"]
    with started(command, workspace) as running:
        # Not by the output, whose first line about training comes only after 20 seconds of it.
        while steps_recorded(workspace) < 2:
            assert running.poll() is None
            time.sleep(0.2)
        children = psutil.Process(running.pid).children(recursive=True)
        send(running.pid, number)
        shown, errors = running.communicate(timeout=120)
    assert (running.returncode, errors) == (128 + number, "")
    assert "ratchet run --set 'train={steps: 5000, checkpoint_every: 5000}'" in shown
    assert len(list(workspace.private.glob("resume/*/step-*"))) == 1
    with closing(sqlite3.connect(Path(os.environ["PREFECT_HOME"], "prefect.db"))) as database:
        states = [state for (state,) in database.execute("SELECT state_name FROM flow_run ORDER BY created")][-2:]
    # Nobody asked Prefect for the SIGTERM, so it may be a machine that is being taken away.
    assert states == ["Cancelled" if number == signal.SIGINT else "Crashed"] * 2
    assert children
    assert psutil.wait_procs(children, timeout=10)[1] == []


@pytest.mark.usefixtures("migrated_prefect")
def test_ctrl_c_ends_a_study_and_its_workers_and_begins_no_further_run(workspace):
    command = [RATCHET, "study", "--name", "s", "--workers", "2", "--set", "train={steps: 5000, checkpoint_every: 5}"]
    with started(command, workspace) as running:
        while len({path.parent for path in workspace.private.glob("resume/stage-*/step-*")}) < 2:
            assert running.poll() is None
            time.sleep(0.2)
        children = psutil.Process(running.pid).children(recursive=True)
        os.killpg(running.pid, signal.SIGINT)
        shown, errors = running.communicate(timeout=120)
    assert (running.returncode, errors, "The same command goes on" in shown) == (130, "", True)
    assert sorted(path.name for path in workspace.root.glob("runs/s/*/")) == ["grpo-seed0", "tsrl-seed0"]
    assert [child for child in psutil.wait_procs(children, timeout=10)[1] if child.status() != "zombie"] == []


def test_a_disk_that_fills_again_and_again_costs_nothing_but_the_steps_since_a_checkpoint(workspace, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    scenario = [sys.executable, "-m", "tests.flows.full_disk_scenario", disk, tmp_path / "kept"]
    assert ratchet("--map-root-user", "--mount", *scenario, program="unshare", cwd=REPOSITORY).stdout == ""

    stops = json.loads((tmp_path / "kept" / "stops.json").read_text())
    assert len(stops) == 4
    assert all("There is no room left" in message and "the same command goes on" in message for message in stops)
    unbroken = run_plainly(workspace, *SETTINGS, name="n").folder.path
    for name in ("metrics.json", "a/model/model.safetensors"):
        assert (tmp_path / "kept" / name).read_bytes() == (unbroken / name).read_bytes()
