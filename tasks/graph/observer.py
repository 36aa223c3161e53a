"""What watches a run. An observer may record, register, tell the user or stop the run, but changes no result."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

from ratchet.results.summary import Summary
from ratchet.tasks.graph.run import Run
from ratchet.tasks.runtime.runtime import Runtime
from ratchet.training.metrics import Metrics


class Observer:
    """The hooks stand in the order in which `execute` calls them. Each is called on all observers in turn."""

    def before_run(self, runtime: Runtime) -> None:
        """The run has no folder yet, so refusing it here leaves nothing behind."""

    def around_run(self, run: Run) -> AbstractContextManager[object]:
        return nullcontext()

    def data_checked(self, run: Run) -> None:
        """The checks may have failed, in which case the run stops next."""

    def around_stage(self, run: Run, number: int, attempt: str) -> AbstractContextManager[object]:
        """`attempt` stays the same for as long as the stage goes on from its own checkpoints."""
        return nullcontext()

    def step_trained(self, history: Sequence[Metrics]) -> None:
        """`history` has the metrics of all the stage's steps so far."""

    def stage_trained(self, run: Run, number: int) -> None:
        """The stage's agent exists, and has not been measured yet."""

    def row_measured(self, run: Run, row: int) -> None:
        """The last row of `run.matrix` is new. Row 0 is the base, which is measured before any stage."""

    def should_stop(self, run: Run) -> bool:
        """It is asked after each stage. A run that is stopped has no conclusion."""
        return False

    def concluded(self, run: Run, summary: Summary) -> None:
        """metrics.json and the report have been written."""
