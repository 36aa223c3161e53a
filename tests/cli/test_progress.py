"""A run that cannot learn says so at once, and a long step shows that it is alive."""

import io
import threading
from types import SimpleNamespace

import pytest
from rich.console import Console
from rich.progress import Progress

from ratchet.cli import terminal
from ratchet.results.summary import Summary
from ratchet.storage.files import read_model
from ratchet.tasks.agents.evaluation import measure
from ratchet.training.status import format_warning
from tests.helpers import Noted, run_plainly

UNREADABLE = ("prompt={actions: free, max_reply_tokens: 2}", "registry.enabled=false", "train.steps=2")


def shown(summary):
    terminal.show_matrix(Console(file=(screen := io.StringIO())), summary)
    return screen.getvalue()


def test_a_run_whose_replies_are_all_out_of_format_says_so_at_its_first_step_and_in_its_results(workspace):
    progress, method = Noted(), "method={backbone: {kind: dapo}, supervision: {kind: none}}"
    run = run_plainly(workspace, *UNREADABLE, method, name="mute", progress=progress)
    [warning] = (line for line in progress.said if ", step " in line)
    assert "step 1: 100% of the replies were out of format" in warning
    assert "this step taught nothing" in warning
    assert any(line.startswith("Before training, 100% of the replies in") for line in progress.said)
    assert "100.0% out of format" in run.folder.report.read_text()
    for summary in (read_model(run.folder.metrics, Summary), measure(workspace, "mute").summary):
        assert "100.0% out of format" in shown(summary)


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ([{"invalid_rate": 0.4}], None),
        ([{"invalid_rate": 0.9, "expert_tokens": 5}], "The demonstrations are teaching the format."),
        ([{"invalid_rate": 0.9, "expert_tokens": 5}] * 2, None),
        ([{"invalid_rate": 0.9, "expert_tokens": 5}, {"invalid_rate": 1.0}], "taught nothing"),
    ],
)
def test_each_outlook_is_told_once(steps, words):
    warning = format_warning("doors", steps)
    assert words in warning if words else warning is None


def test_the_time_left_is_right_after_a_batch_and_after_resuming(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(terminal, "time", clock)
    display = Progress(disable=True)
    evaluation, training = (terminal._Bar(display, title, 100) for title in ("Evaluating", "Training"))
    clock.now = 60.0
    for _ in range(25):
        evaluation.advance()
    training.update(90, "")
    clock.now = 62.0
    training.update(91, "")
    assert [task.fields["note"] for task in display.tasks] == ["ETA 0:03:00", "ETA 0:00:18"]


def test_a_log_gets_lines_from_within_a_step(monkeypatch):
    printed = threading.Event()

    class Log(io.StringIO):
        def write(self, text):
            if "Training: 0/5" in text and "played 3/8 episodes" in text:
                printed.set()
            return super().write(text)

    monkeypatch.setattr(terminal, "_SECONDS_BETWEEN_LINES", 0.01)
    with terminal.TerminalProgress(Console(file=Log())).activity("Training", 5) as activity:
        activity.note("played 3/8 episodes")
        assert printed.wait(30)
