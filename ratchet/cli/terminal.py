"""Progress and results in the terminal. Names are always printed as plain text, never as markup or escape sequences."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

from rich import progress as bars
from rich.box import SIMPLE_HEAD
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ratchet.common.credentials import without_secrets
from ratchet.common.progress import Activity, Progress
from ratchet.common.text import for_terminal
from ratchet.results.abilities import ProbeColumn
from ratchet.results.summary import Summary

_SECONDS_BETWEEN_LINES = 20


class _PlainConsole(Console):
    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(for_terminal(without_secrets(text)), **options)


def plain_console(stderr: bool = False) -> Console:
    return _PlainConsole(stderr=stderr, markup=False, highlight=False, emoji=False)


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


class _Bar(Activity):
    """A live bar on a terminal, and now and then a line in a log."""

    def __init__(self, display: bars.Progress, title: str, total: int) -> None:
        self._display, self._title, self._total = display, title, total
        self._task = display.add_task(for_terminal(title), total=total, note="")
        self._done, self._status, self._doing = 0, "", ""
        self.started = time.monotonic()
        self._first: tuple[int, float] | None = None

    def advance(self, count: int = 1) -> None:
        # Work that is counted up began with the activity, though a whole batch of it may end at one moment.
        self._first = self._first or (0, self.started)
        self._count(self._done + count, "")

    def update(self, done: int, note: str) -> None:
        self._doing = ""
        self._count(done, note)

    def note(self, doing: str) -> None:
        self._doing = doing
        self._show()

    def log_until(self, finished: threading.Event) -> None:
        """Print a line at fixed intervals, so that a log shows progress even during a step that takes minutes."""
        while not finished.wait(_SECONDS_BETWEEN_LINES):
            self._display.console.print(f"{self._title}: {self._done}/{self._total}, {self._text()}", soft_wrap=True)

    def _text(self) -> str:
        elapsed = f"{_clock(time.monotonic() - self.started)} so far"
        return "; ".join(filter(None, [self._status or elapsed, self._doing]))

    def _show(self) -> None:
        self._display.update(self._task, completed=self._done, note=for_terminal(self._text()))

    def _count(self, done: int, note: str) -> None:
        now, self._done = time.monotonic(), done
        # The pace is taken from the first report on, since a resumed stage does not start at 0.
        first_done, first_time = self._first = self._first or (done, now)
        if done > first_done:
            note = f"ETA {_clock((now - first_time) / (done - first_done) * (self._total - done))} {note}".strip()
        self._status = note
        self._show()


class TerminalProgress(Progress):
    def __init__(self, console: Console) -> None:
        self._console = console

    @contextmanager
    def activity(self, title: str, total: int) -> Iterator[Activity]:
        columns = (
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.MofNCompleteColumn(),
            bars.TextColumn("{task.fields[note]}", markup=False),
        )
        live = self._console.is_terminal
        display = bars.Progress(*columns, console=self._console, transient=True, refresh_per_second=2, disable=not live)
        bar = _Bar(display, title, total)
        if live:
            with display:
                yield bar
        else:
            finished = threading.Event()
            threading.Thread(target=bar.log_until, args=(finished,), daemon=True).start()
            try:
                yield bar
            finally:
                finished.set()
        self.say(f"{title}: done in {_clock(time.monotonic() - bar.started)}")

    def say(self, message: str) -> None:
        self._console.print(message, soft_wrap=True)


def show_results(console: Console, summary: Summary, report: Path) -> None:
    show_matrix(console, summary)
    console.print("   ".join(f"{title} {value}" for title, value in summary.headline().items()))
    if summary.probes:
        _show_probes(console, summary)
    if summary.lost_abilities:
        lost = "; ".join(summary.lost_abilities)
        console.print(f"The last agent has lost general ability: {lost}.", soft_wrap=True, style="bold")
    console.print(f"Report: {report}", soft_wrap=True)


def show_matrix(console: Console, summary: Summary) -> None:
    scores = " (mean score)" * any(map(summary.is_graded, range(len(summary.envs))))
    table = Table(title=f"Success on {summary.split} tasks, %{scores}", box=SIMPLE_HEAD)
    table.add_column("")
    for env, episodes in zip(summary.envs, summary.episodes, strict=True):
        table.add_column(f"{env}\n{summary.data[env]}, n={episodes}", justify="right", overflow="fold")
    for row in range(len(summary.rows)):
        table.add_row(summary.row_title(row), *(_cell(summary, row, column) for column in range(len(summary.envs))))
    console.print("", table)
    if lost := sum(map(sum, summary.lost_episodes)):
        console.print(f"{lost} evaluation episodes were left out because the environment broke down.")


def _show_probes(console: Console, summary: Summary) -> None:
    table = Table(title="General ability", box=SIMPLE_HEAD)
    table.add_column("")
    for probe in summary.probes:
        table.add_column(f"{probe.name}\n{probe.unit}, n={probe.items}", justify="right", overflow="fold")
    for row in range(len(summary.rows)):
        table.add_row(summary.row_title(row), *(_probe_cell(probe, row) for probe in summary.probes))
    console.print("", table)


def _probe_cell(probe: ProbeColumn, row: int) -> str:
    change = f" ({probe.change_text(row)}{', lost' * probe.has_fallen(row)})" if row else ""
    return probe.text(row) + change


def _cell(summary: Summary, row: int, column: int) -> Text:
    score = f" ({100 * summary.score[row][column]:.1f})" if summary.is_graded(column) else ""
    cell = Text(f"{100 * summary.success[row][column]:.1f}{score}", style="bold" if summary.is_own(row, column) else "")
    if (change := summary.change(row, column)) and change.fell:
        cell.append(f"\n{change.text}", style="red")
    if summary.success_without_skills and summary.showed_skills(row, column):
        cell.append(f"\nno skills {100 * summary.success_without_skills[row][column]:.1f}", style="dim not bold")
    for note in filter(None, (summary.loss_text(row, column), summary.format_text(row, column))):
        cell.append(f"\n{note}", style="dim not bold")
    return cell
