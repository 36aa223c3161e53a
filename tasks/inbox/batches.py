"""Makes batches of what has arrived for one environment, and sets aside each file that is bad."""

import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from ratchet.envs.chat.base import ChatEnvironment
from ratchet.envs.chat.task_table import held_out_requests
from ratchet.storage.disk import remove_folder
from ratchet.storage.files import copy_folder, write_jsonl
from ratchet.storage.store import fingerprint
from ratchet.tasks.agents.batch_names import batch_name, fed_environment
from ratchet.tasks.graph.data_nodes import Demonstrate, demonstration_files
from ratchet.tasks.graph.results import Results
from ratchet.tasks.graph.runner import Runner
from ratchet.tasks.inbox.arrivals import Arrival
from ratchet.tasks.inbox.intake import ReceivedFile, ReceivedRow, checked_files
from ratchet.tasks.inbox.ledger import DEMONSTRATIONS, ROWS, InboxBatch, Ledger, RowKind
from ratchet.tasks.inbox.placing import Placing
from ratchet.tasks.inbox.planning import Planner
from ratchet.tasks.runtime.runtime import Runtime
from ratchet.training.demonstrations import Demonstration, read_demonstrations

GOOD_RATING = 0.5
"""A conversation is imitated only if its rating is above this."""


class BatchMaker:
    def __init__(self, runner: Runner, planner: Planner, env: str, least_rows: int) -> None:
        self._runner, self._planner, self._env, self._least_rows = runner, planner, env, least_rows
        self._workspace, self._say, self._ledger = runner.workspace, runner.progress.say, Ledger(runner.workspace)
        self._config = planner.config_with(env)
        family = fed_environment(env, planner.envs)
        earlier = [
            batch
            for batch in self._ledger.batches()
            if fed_environment(batch.env, planner.envs) == family and batch.outcome != "set aside"
        ]
        # Rows that were not promoted count too, or a file that grows would bring them into every later batch.
        self._taken = {row for batch in earlier for row in batch.rows}
        self._held_out = {mark for batch in earlier if batch.outcome != "not promoted" for mark in batch.held_out}
        self._learned_tasks = [one.name for one in earlier if one.kind == "tasks" and one.name in planner.trained]
        self.set_aside: list[InboxBatch] = []

    def take(self, arrivals: Sequence[Arrival]) -> None:
        with (
            closing(self._workspace.open_environment(self._env, self._config.envs[self._env])) as env,
            tempfile.TemporaryDirectory(dir=self._workspace.private) as docs,
        ):
            files = checked_files(env, arrivals, Path(docs))
            for file in (file for file in files if file.problem):
                self._set_aside(file.arrival, file.problem, Path(docs))
            if isinstance(env, ChatEnvironment):
                self._taken |= {entry.whole for entry in env.table.entries}
                self._held_out |= held_out_requests(env.table.entries)
        kinds: tuple[RowKind, ...] = ("tasks", "demonstrations", "rated conversations")
        tasks, shown, rated = ([one for one in files if not one.problem and one.rows[0].kind == kind] for kind in kinds)
        of_tasks = self._of_rows("tasks", tasks)
        of_shown = self._of_demonstrations(Placing(shown), of_tasks, bool(tasks) and not of_tasks) if shown else []
        # A file counts as taken once any batch names it, so the batches are recorded together.
        for batch in filter(None, [of_tasks, *of_shown, self._of_rows("rated conversations", rated)]):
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
        batch, entries = _batch(self._env, kind, files, list(new)), [entry for _, entry in new.values()]
        batch.has_own_ids = len({entry.row.task.id for entry in entries}) == len(entries)
        batch.held_out = sorted(held_out_requests(entries))
        # The endpoint gave the model this system prompt, and a conversation's own comes before it.
        system = getattr(self._config.envs[self._env], "system", None)
        shared = {"system": system} if system and kind == "rated conversations" else {}
        remove_folder(folder := self._ledger.folder(batch.name))
        write_jsonl(folder / ROWS, (shared | row.fields for row, _ in new.values()))
        return batch

    def _is_wanted(self, row: ReceivedRow) -> bool:
        assert row.entry
        is_good = row.rating is None or row.rating > GOOD_RATING
        return is_good and row.entry.whole not in self._taken and row.entry.request not in self._held_out

    def _of_demonstrations(self, placing: Placing, tasks: InboxBatch | None, do_tasks_wait: bool) -> list[InboxBatch]:
        """Those of the new `tasks` join that batch, and each earlier environment that has some gets a batch."""
        if tasks:
            with Runtime(self._workspace, self._planner.plan(tasks).config) as runtime:
                files, winning = placing.winning_in(runtime.env(tasks.name))
            if winning:
                write_jsonl(self._ledger.folder(tasks.name) / DEMONSTRATIONS, winning.values())
                tasks.files |= _names(files)
        batches = [self._demonstrated(env, placing) for env in dict.fromkeys([*self._learned_tasks, self._env])]
        for file in placing.files:
            arrival, placed = file.arrival, placing.placed[file.arrival.mark]
            if placed >= len(file.rows):
                continue
            if do_tasks_wait:
                self._say(f"{arrival.name} waits with the tasks, since not all of it fits the earlier ones.")
                for batch in filter(None, batches):
                    batch.files.pop(arrival.mark, None)
            elif placed:
                used = f"{placed:,} of {len(file.rows):,} demonstrations are used"
                self._say(f"{arrival.name}: {used}. In {self._env}: {placing.problems[arrival.mark]}")
            else:
                self._set_aside(arrival, placing.problems[arrival.mark])
        return list(filter(None, batches))

    def _demonstrated(self, env: str, placing: Placing) -> InboxBatch | None:
        """The batch's file has the environment's present demonstrations too, since it takes their place."""
        with Runtime(self._workspace, self._planner.config_with(env), self._runner.progress) as runtime:
            files, winning = placing.winning_in(runtime.env(env))
            if not (new := {mark: one for one in winning.values() if (mark := _mark(env, one)) not in self._taken}):
                return None
            present = demonstration_files(Results(runtime, self._runner), [Demonstrate(env)])[env]
        known = {one.task: one for one in read_demonstrations(present)}
        if not (new := {mark: one for mark, one in new.items() if one != known.get(one.task)}):
            return None
        batch = _batch(env, "demonstrations", files, list(new))
        known |= {one.task: one for one in new.values()}
        write_jsonl(self._ledger.folder(batch.name) / DEMONSTRATIONS, known.values())
        return batch

    def _set_aside(self, arrival: Arrival, reason: str, docs: Path | None = None) -> None:
        name, files = batch_name(self._env, arrival.mark), {arrival.mark: arrival.name}
        if docs and any(docs.iterdir()):
            copy_folder(docs, self._workspace.private / "inbox-checks" / name)
        self.set_aside.append(InboxBatch(name=name, env=self._env, files=files, outcome="set aside", reason=reason))


def _batch(env: str, kind: RowKind, files: Sequence[ReceivedFile], rows: list[str]) -> InboxBatch:
    return InboxBatch(name=batch_name(env, sorted(rows)), env=env, kind=kind, files=_names(files), rows=rows)


def _names(files: Sequence[ReceivedFile]) -> dict[str, str]:
    return {file.arrival.mark: file.arrival.name for file in files}


def _mark(env: str, demonstration: Demonstration) -> str:
    return fingerprint([env, demonstration.model_dump()])[:16]
