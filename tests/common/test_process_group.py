"""Programs and pool workers end with the process that started them."""

import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from ratchet.common.process_group import ProcessGroup

STARTER = """
import sys, time
from ratchet.common.process_group import ProcessGroup

group = ProcessGroup(["sh", "-c", sys.argv[1]], grace_seconds=float(sys.argv[2]))
time.sleep(600)
"""
POOL = """
import multiprocessing, subprocess, time

def work():
    from ratchet.tasks.orchestration.worker_pool import become_worker

    become_worker()
    subprocess.run(["sh", "-c", "echo ready; sleep 600"])

if __name__ == "__main__":
    multiprocessing.get_context("spawn").Process(target=work).start()
    time.sleep(600)
"""
TIDY = "trap 'echo tidied; exit' TERM; sleep 600 & echo ready; wait"


def last_words_once_killed(*arguments):
    """The pipe closes only when every descendant has ended, since they all hold it."""
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, text=True) as parent:
        assert parent.stdout.readline() == "ready\n"
        descendants = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()
        try:
            return parent.communicate(timeout=30)[0]
        finally:
            for process in descendants:
                with suppress(psutil.NoSuchProcess):
                    process.kill()


@pytest.mark.parametrize(("grace_seconds", "said"), [("0", ""), ("5", "tidied\n")])
def test_a_program_and_its_children_end_with_a_killed_parent(grace_seconds, said):
    assert last_words_once_killed("-c", STARTER, TIDY, grace_seconds) == said


def test_a_pool_worker_and_its_children_end_with_a_killed_parent(tmp_path):
    (tmp_path / "pool.py").write_text(POOL)
    assert last_words_once_killed(tmp_path / "pool.py") == ""


@pytest.mark.parametrize(
    ("script", "grace_seconds", "status"),
    [(TIDY.replace("exit", "exit 3"), 30, 3), ("trap '' TERM; echo ready; exec sleep 600", 0.2, -signal.SIGKILL)],
)
def test_a_program_is_killed_only_if_it_outlasts_its_grace(script, grace_seconds, status):
    group = ProcessGroup(["sh", "-c", script], grace_seconds, stdout=subprocess.PIPE)
    with group.process as process:
        process.stdout.readline()
        group.kill()
    assert process.returncode == status
