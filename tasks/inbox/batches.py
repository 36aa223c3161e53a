"""Makes batches of what has arrived for one environment, and sets aside each file that is bad."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from ratchet.common.errors import OutageError, RatchetError
from ratchet.envs.base import Environment
from ratchet.envs.chat.base import ChatEnvironment
from ratchet.envs.chat.task_table import held_out_questions
from ratchet.storage.disk import remove_folder
from ratchet.storage.files import write_jsonl
from ratchet.storage.store import fingerprint
from ratchet.tasks.agents.batch_names import batch_name
from ratchet.tasks.graph.data_nodes import Demonstrate, demonstration_files
from ratchet.tasks.graph.results import Results
from ratchet.tasks.graph.runner import Runner
from ratchet.tasks.inbox.arrivals import Arrival
from ratchet.tasks.inbox.intake import ReceivedFile, ReceivedRow, as_in_inbox, checked_files
from ratchet.tasks.inbox.ledger import DEMONSTRATIONS, ROWS, InboxBatch, Ledger, RowKind
from ratchet.tasks.inbox.planning import Planner
from ratchet.tasks.runtime.runtime import Runtime
from ratchet.tasks.tracking.versioning import slug
from ratchet.training.demonstrations import Demonstration, read_demonstrations
from ratchet.training.own_demonstrations import load_own

GOOD_RATING = 0.5
"""A conversation is imitated only if its rating is above this."""


class BatchMaker:
    def __init__(self, runner: Runner, planner: Planner, env: str, least_rows: int) -> None:
        self._runner, self._planner, self._env, self._least_rows = runner, planner, env, least_rows
        self._workspace, self._say, self._ledger = runner.workspace, runner.progress.say, Ledger(runner.workspace)
        self._config = planner.config_with(env)
        earlier = [batch for batch in self._ledger.batches() if batch.env == env and batch.outcome != "set aside"]
        # Rows that were not promoted count too, or a file that grows would bring them into every later batch.
        self._taken = {row for batch in earlier for row in batch.rows}
        self._held_out = {mark for batch in earlier if batch.outcome != "not promoted" for mark in batch.held_out}
        self.set_aside: list[InboxBatch] = []

    def take(self, arrivals: Sequence[Arrival]) -> None:
        docs = self._workspace.private / "inbox-checks" / slug(self._env)
        remove_folder(docs)
        with closing(self._workspace.open_environment(self._env, self._config.envs[self._env])) as env:
            files = checked_files(env, arrivals, docs)
            if isinstance(env, ChatEnvironment):
                self._taken |= {entry.whole for entry in env.table.entries}
                self._held_out |= held_out_questions(env.table.entries)
        for file in (file for file in files if file.problem):
            self._set_aside(file.arrival, file.problem)
        kinds: tuple[RowKind, ...] = ("tasks", "demonstrations", "rated conversations")
        tasks, shown, rated = ([one for one in files if not one.problem and one.rows[0].kind == kind] for kind in kinds)
        if batch := self._of_rows("tasks", tasks):
            shown = self._add_demonstrations(batch, shown)
            self._ledger.save(batch)
        if shown:
            self._of_demonstrations(shown, may_be_of_later_tasks=bool(tasks) and not batch)
        if batch := self._of_rows("rated conversations", rated):
            self._ledger.save(batch)

    def _of_rows(self, kind: RowKind, files: Sequence[ReceivedFile]) -> InboxBatch | None:
        """Write the rows that are new, if they are enough."""
        given = [row for file in files for row in file.rows]
        new = {row.entry.whole: (row, row.entry) for row in given if row.entry and self._is_wanted(row)}
        if left_out := len(given) - len(new):
            why = "known already, rated low, or of a held-out task"
            self._say(f"{self._env}: {left_out:,} of {len(given):,} {kind} are left out as {why}.")
        if len(new) < self._least_rows:
            if new:
                self._say(f"{self._env}: {len(new):,} new {kind} wait, since a batch needs {self._least_rows:,}.")
            return None
        batch, entries = self._batch(kind, files, list(new)), [entry for _, entry in new.values()]
        batch.has_own_ids = len({entry.row.task.id for entry in entries}) == len(entries)
        batch.held_out = sorted(held_out_questions(entries))
        # The endpoint gave the model this system prompt, and a conversation's own comes before it.
        system = getattr(self._config.envs[self._env], "system", None)
        shared = {"system": system} if system and kind == "rated conversations" else {}
        remove_folder(folder := self._ledger.folder(batch.name))
        write_jsonl(folder / ROWS, (shared | row.fields for row, _ in new.values()))
        return batch

    def _is_wanted(self, row: ReceivedRow) -> bool:
        assert row.entry
        is_good = row.rating is None or row.rating > GOOD_RATING
        return is_good and row.entry.whole not in self._taken and row.entry.question not in self._held_out

    def _add_demonstrations(self, batch: InboxBatch, files: Sequence[ReceivedFile]) -> list[ReceivedFile]:
        """Give a batch of tasks the files that demonstrate them, and return the other files."""
        if not files:
            return []
        with Runtime(self._workspace, self._planner.plan(batch).config) as runtime:
            found, _ = _replayed(runtime.env(batch.name), files)
        if kept := {one.task: one for some in found.values() for one in some}:
            write_jsonl(self._ledger.folder(batch.name) / DEMONSTRATIONS, kept.values())
            batch.files |= {arrival.mark: arrival.name for arrival in found}
        return [file for file in files if file.arrival not in found]

    def _of_demonstrations(self, files: Sequence[ReceivedFile], may_be_of_later_tasks: bool) -> None:
        """The batch's file has the environment's present demonstrations too, since it takes their place."""
        with Runtime(self._workspace, self._config, self._runner.progress) as runtime:
            found, problems = _replayed(runtime.env(self._env), files)
            present: list[Path] = []
            if found:
                present += demonstration_files(Results(runtime, self._runner), [Demonstrate(self._env)]).values()
        for arrival, problem in problems.items():
            if may_be_of_later_tasks:
                self._say(f"{arrival.name} waits with the tasks, since it fits none of the earlier ones.")
            else:
                self._set_aside(arrival, problem)
        known = {one.task: one for file in present for one in read_demonstrations(file)}
        given = {one.task: one for some in found.values() for one in some}
        new = {_mark(one): one for one in given.values() if one != known.get(one.task)}
        if new := {mark: one for mark, one in new.items() if mark not in self._taken}:
            batch = self._batch("demonstrations", [file for file in files if file.arrival in found], list(new))
            known |= {one.task: one for one in new.values()}
            write_jsonl(self._ledger.folder(batch.name) / DEMONSTRATIONS, known.values())
            self._ledger.save(batch)

    def _batch(self, kind: RowKind, files: Sequence[ReceivedFile], rows: list[str]) -> InboxBatch:
        marks = {file.arrival.mark: file.arrival.name for file in files}
        return InboxBatch(name=batch_name(self._env, sorted(marks)), env=self._env, kind=kind, files=marks, rows=rows)

    def _set_aside(self, arrival: Arrival, reason: str) -> None:
        name, files = batch_name(self._env, [arrival.mark]), {arrival.mark: arrival.name}
        self.set_aside.append(InboxBatch(name=name, env=self._env, files=files, outcome="set aside", reason=reason))
        self._ledger.save(self.set_aside[-1])


def _replayed(
    env: Environment, files: Sequence[ReceivedFile]
) -> tuple[dict[Arrival, list[Demonstration]], dict[Arrival, str]]:
    """Give the demonstrations of each file that can be used, and the problem of each other file."""
    found, problems = {}, {}
    for arrival in (file.arrival for file in files):
        try:
            found[arrival] = load_own(env, arrival.copy).kept
        except OutageError:
            raise
        except RatchetError as error:
            problems[arrival] = as_in_inbox(error, arrival)
    return found, problems


def _mark(demonstration: Demonstration) -> str:
    return fingerprint(demonstration.model_dump())[:16]
