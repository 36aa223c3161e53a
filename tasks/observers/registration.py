"""Registers each stage's agent, and has it compete for the alias `champion`."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

from mlflow.entities.model_registry import ModelVersion

from ratchet.common.errors import OutageError
from ratchet.results.promotion import Verdict
from ratchet.tasks.agents.stored_agent import StoredAgent
from ratchet.tasks.graph.observer import Observer
from ratchet.tasks.graph.run import Run
from ratchet.tasks.observers.promotion import decide_promotion, expect_validation
from ratchet.tasks.observers.tracking import Tracking
from ratchet.tasks.tracking.registry import Registry
from ratchet.tasks.tracking.tracker import TrackedRun, reaching_mlflow


class Registration(Observer):
    """The registry must be asked and must answer, so through an outage of MLflow the stages wait their turn."""

    def __init__(self, tracking: Tracking) -> None:
        self._tracking = tracking
        self._waiting: list[tuple[int, TrackedRun]] = []
        self._versions: list[ModelVersion] = []
        self.verdicts: dict[str, Verdict] = {}
        """The verdict on each stage's agent, by the stage's name."""

    @contextmanager
    def around_run(self, run: Run) -> Iterator[None]:
        yield
        if self._waiting:
            self._tracking.tracked.deliver()
            self._register_waiting(run)

    def around_stage(self, run: Run, number: int, attempt: str) -> AbstractContextManager[object]:
        # The agent before the stage is usually the one to beat.
        expect_validation(run, number, row=number)
        return nullcontext()

    def stage_trained(self, run: Run, number: int) -> None:
        expect_validation(run, number, row=number + 1)

    def row_measured(self, run: Run, row: int) -> None:
        if row and run.config.registry.enabled:
            self._waiting.append((row - 1, self._tracking.stage))
            with suppress(OutageError):
                if self._tracking.stage.catch_up():
                    self._register_waiting(run)

    def _register_waiting(self, run: Run) -> None:
        while self._waiting:
            self._register(run, *self._waiting[0])
            self._waiting.pop(0)

    def _register(self, run: Run, number: int, tracked: TrackedRun) -> None:
        node, stage, result = run.graph.stages[number], run.config.stages[number].name, run.stage_result(number)
        registry = Registry(tracked.client, run.runtime.workspace, run.config.registry.name)
        record, tags = StoredAgent.of_run(run.folder.path, stage).record, {"run": run.folder.name, "stage": stage}
        register = reaching_mlflow()(lambda: registry.register(tracked.id, result, record, tags))
        version = run.results.runner.do("register", stage, register, [node])
        with reaching_mlflow():
            verdict = decide_promotion(run, registry, version, number, self._versions)
        self._versions.append(version)
        self.verdicts[stage] = verdict
        name = f"{registry.name}/{version.version}"
        tracked.tag({"registered_as": name, "promoted": str(verdict.promoted).lower(), "reason": verdict.reason})
        outcome = f", {'promoted' if verdict.promoted else 'not promoted'}. {verdict.reason}"
        # An inherited stage's verdict is usually an earlier run's, and would read as this one's.
        is_old = stage in run.plan.inherited and version.tags.get("run") != run.folder.name
        run.say(f"{stage} is model {name}{'.' if is_old else outcome}")
