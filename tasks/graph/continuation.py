"""What a run has trained so far. A finished stage is never trained again, and an unfinished one keeps its checkpoint.

More steps, another device or an upgrade of Ratchet change a stage's key, and with it the place of its checkpoints.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel, Field

from ratchet.common.errors import RatchetError
from ratchet.config.schema import BASE, StageSettings
from ratchet.config.workspace import Workspace
from ratchet.results.branching import Plan
from ratchet.results.history import read_history
from ratchet.results.run_folder import KEPT_RESULTS, MODEL, TRAINED_FILE, RunFolder, check_run_name
from ratchet.storage.disk import flush, link_folder, remove_folder
from ratchet.storage.files import check_version, content_digest, read_json, write_json
from ratchet.storage.versions import VERSIONS
from ratchet.storage.weights import changed_weights, require_unchanged, share_result
from ratchet.tasks.graph.results import Results
from ratchet.tasks.graph.wiring import Graph
from ratchet.training.checkpoints import Checkpoints, with_fallback
from ratchet.training.metrics import Metrics

FORMAT_VERSION = VERSIONS[".trained.json"]


class StageAttempt(BaseModel):
    key: str
    steps: int
    tracked_as: str
    """Names its run in MLflow, which it takes over from the attempt that it goes on from."""
    begun_as: str | None = None


class Trained(BaseModel):
    version: int = FORMAT_VERSION
    attempts: dict[str, StageAttempt] = Field(default_factory=dict)
    """The latest attempt at each stage."""


def refuse_costly_growth(workspace: Workspace, name: str, stages: Sequence[StageSettings]) -> None:
    """Refuse more steps for an unfinished stage if they would restart it, since its checkpoints would be lost."""
    if not (file := workspace.root / "runs" / check_run_name(name) / TRAINED_FILE).exists():
        return
    attempts = _read_trained(file).attempts
    for stage in stages:
        before, reason = attempts.get(stage.name), stage.method.why_length_matters(stage.train)
        is_growing = before and before.steps < stage.train.steps
        if before and is_growing and reason and Checkpoints(workspace.resume / before.key).steps():
            raise RatchetError(
                f"The stage {stage.name} of {name!r} is unfinished, and more steps would start it again, since they "
                f"set {reason}. Give it {before.steps} steps to go on, or choose a new --name."
            )


def _read_trained(file: Path) -> Trained:
    check_version(record := read_json(file), FORMAT_VERSION, file)
    return Trained(attempts=record.get("attempts", {}))


class Continuation:
    def __init__(self, plan: Plan, graph: Graph, results: Results, folder: RunFolder) -> None:
        self._plan, self._graph, self._results, self._folder = plan, graph, results, folder.path
        self._stages, self._workspace = plan.config.stages, results.runtime.workspace
        self._say = results.runtime.progress.say
        self._resume = self._workspace.resume
        self._ends = self._resume / f"end-of-{folder.id}"
        file = self._folder / TRAINED_FILE
        self._trained = _read_trained(file) if file.exists() else Trained()
        self.kept = self._finished_rows()
        """The rows that are taken from the run's own folder."""
        results.keep_in(self._folder / KEPT_RESULTS, {graph.trained[row]: self._folder / row for row in self.kept})

    def _finished_rows(self) -> list[str]:
        """A row's folder appears whole or not at all, so it is its own proof."""
        steps = {BASE: 0} if BASE in self._graph.trained else {}
        steps |= {stage.name: stage.train.steps for stage in self._stages}
        present = [row for row in steps if (self._folder / row / MODEL).is_dir()]
        rows = list(steps)[: list(steps).index(present[-1]) + 1] if present else []
        for row in (row for row in rows if row not in present and row not in self._plan.inherited):
            # Training it again might give other weights than those that the later stages were trained from.
            attempt, store = self._trained.attempts.get(row), self._workspace.store
            if not (attempt and store.has(attempt.key)) or changed_weights(store.path(attempt.key)):
                raise RatchetError(
                    f"{self._folder / row / MODEL} is gone, and {rows[-1]} was trained from it. Put it back, or "
                    "delete the later stages' folders too, and they are trained again."
                )
            share_result(store.path(attempt.key), self._folder / row, self._workspace.weight_folders)
        for row in present:
            require_unchanged(self._folder / row)
        held = (row for row in rows if (self._folder / row / MODEL).is_dir())
        return [row for row in held if row == BASE or len(read_history(self._folder / row)) == steps[row]]

    def begin(self, number: int) -> str:
        """Put the stage's checkpoint where its training will look. Returns what its run in MLflow goes by."""
        stage = self._stages[number]
        before = self._trained.attempts.get(stage.name)
        if stage.name in self._plan.inherited or (stage.name in self.kept and not before):
            return content_digest(self._results.folder(self._graph.stages[number]) / MODEL)
        if before and (stage.name in self.kept or self._key(number, before.begun_as) == before.key):
            return before.tracked_as
        key = self._key(number)
        attempt = (before and self._going_on(number, before)) or StageAttempt(
            key=key, steps=stage.train.steps, tracked_as=key
        )
        self._trained.attempts[stage.name] = attempt
        self._write()
        if before and not self._is_needed(before.key):
            remove_folder(self._resume / before.key)
        return attempt.tracked_as

    def _going_on(self, number: int, before: StageAttempt) -> StageAttempt | None:
        Checkpoints(self._resume / before.key).refuse_newer()
        stage = self._stages[number]
        was = stage.model_copy(update={"train": stage.train.model_copy(update={"steps": before.steps})})
        is_same_code = self._key(number, before.begun_as, was) == before.key
        key = self._key(number, begun_as := before.begun_as if is_same_code else before.key)
        has_grown = before.steps != stage.train.steps
        if has_grown and (reason := stage.method.why_length_matters(stage.train)):
            self._say(f"{stage.name} is trained again from its start, since its number of steps sets {reason}.")
            return None
        most = was.method.lasting_steps(was.train) if has_grown else before.steps
        found = [Checkpoints(folder / before.key).newest(most) for folder in (self._resume, self._ends)]
        if not (checkpoint := next(filter(None, found), None)):
            if not self._workspace.store.has(key):
                self._say(f"{stage.name} is trained again from its start, since no checkpoint of it is left that fits.")
            return None
        if not (self._workspace.store.has(key) or Checkpoints(self._resume / key).steps()):
            for needed in with_fallback(checkpoint):
                link_folder(needed, self._resume / key / needed.name)
        if not is_same_code:
            self._say(
                f"The checkpoint of {stage.name} was made with other code, libraries, resources or starting agent. "
                "This run goes on from it, and no other run will be given the result."
            )
        return StageAttempt(key=key, steps=stage.train.steps, tracked_as=before.tracked_as, begun_as=begun_as)

    def train(self, number: int, on_step: Callable[[Sequence[Metrics]], None]) -> Path:
        stage = self._stages[number]
        attempt = self._trained.attempts.get(stage.name)

        def keep_the_end(checkpoints: Path) -> None:
            """Keep the checkpoint from which the last stage can be given more steps. A nested run never is."""
            remove_folder(self._ends)
            end = Checkpoints(checkpoints).newest(stage.method.lasting_steps(stage.train))
            if end and not self._plan.within and stage is self._stages[-1]:
                for needed in with_fallback(end):
                    link_folder(needed, self._ends / checkpoints.name / needed.name)

        node = replace(self._graph.stages[number], begun_as=attempt.begun_as if attempt else None)
        share = self._results.runner.share_checkpoint
        return self._results.folder(replace(node, on_step=on_step, on_checkpoint=share, on_end=keep_the_end))

    def _key(self, number: int, begun_as: str | None = None, settings: StageSettings | None = None) -> str:
        node = self._graph.stages[number]
        return replace(node, begun_as=begun_as, settings=settings or node.settings).key(self._results)

    def _is_needed(self, key: str) -> bool:
        """Runs with the same settings share a stage's checkpoints."""
        records = self._workspace.root.glob(f"runs/*/{TRAINED_FILE}")
        named = (attempt["key"] for file in records for attempt in read_json(file).get("attempts", {}).values())
        return key in named or self._workspace.store.is_being_built(key)

    def _write(self) -> None:
        write_json(self._folder / TRAINED_FILE, self._trained)
        flush(self._folder / TRAINED_FILE)
