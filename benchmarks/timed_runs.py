"""One ALFWorld stage from start to end, in a new workspace and a process of its own, with its time and memory."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ratchet.common.process_setup import take_over_process
from ratchet.common.progress import Activity, Progress
from ratchet.config.loading import DEFAULT_PROFILE, load_config
from ratchet.config.workspace import Workspace
from ratchet.storage.files import read_json, write_json, write_text
from ratchet.tasks.orchestration.connection import configure_prefect, connecting_to_prefect

_PARAMS = """
model:
  pocket:
    episodes: {alfworld: 16, webshop: 0, scienceworld: 0}
envs:
  alfworld: {train_tasks: 64, evaluation_tasks: 8}
stages: [{env: alfworld}]
publish: {enabled: false}
"""
_RECORD = "timed.json"


@dataclass(frozen=True)
class TimedRun:
    seconds: float
    """The wall-clock time of the whole process."""
    training_seconds: float
    step_ends: list[float]
    """The time at which each step ended, in seconds since training began."""
    seconds_in_steps: float
    """The time spent inside steps. The rest of the training time went to checkpoints and tracking."""
    peak_megabytes: float


class _Stopwatch(Progress, Activity):
    def __init__(self) -> None:
        self.training_seconds, self.step_ends = 0.0, []

    @contextmanager
    def activity(self, title: str, total: int) -> Iterator[Activity]:
        self._started, is_training = time.perf_counter(), title.startswith("Training")
        yield self if is_training else Activity()
        self.training_seconds += is_training * (time.perf_counter() - self._started)

    def update(self, done: int, note: str) -> None:
        self.step_ends.append(time.perf_counter() - self._started)


@contextmanager
def sample_data() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as root:
        Workspace(Path(root)).write_samples(replace=False)
        yield Workspace(Path(root)).raw_data / "sample"


def variables_without_services() -> dict[str, str]:
    services = ("PREFECT_API_URL", "MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "RATCHET_STORE_URL")
    return {name: value for name, value in os.environ.items() if name not in services}


def timed_run(samples: Path, settings: Sequence[str], tracked: bool) -> TimedRun:
    """A tracked run is the flow of `ratchet run`, as on a machine that has never run it. The other has no services."""
    with tempfile.TemporaryDirectory() as root:
        workspace = Workspace(Path(root))
        write_text(workspace.root / "params.yaml", _PARAMS)
        workspace.raw_data.mkdir(parents=True)
        (workspace.raw_data / "sample").symlink_to(samples)
        command = [sys.executable, "-P", __file__, root, json.dumps([list(settings), tracked])]
        started = time.perf_counter()
        subprocess.run(command, env=variables_without_services(), check=True)
        return TimedRun(time.perf_counter() - started, **read_json(workspace.root / _RECORD))


def _run_tracked(workspace: Workspace, settings: Sequence[str], stopwatch: _Stopwatch) -> Path:
    configure_prefect(workspace)
    with connecting_to_prefect(workspace):
        from ratchet.flows.continual import continual
        from ratchet.tasks.graph.prefect_runner import shown_progress
    shown_progress.set(stopwatch)
    return continual(str(workspace.root), settings=settings) / "alfworld"


def _run_plainly(workspace: Workspace, settings: Sequence[str], stopwatch: _Stopwatch) -> Path:
    from ratchet.tasks.graph.results import Results
    from ratchet.tasks.graph.runner import Runner
    from ratchet.tasks.graph.wiring import Graph
    from ratchet.tasks.runtime.runtime import Runtime

    with Runtime(workspace, load_config(workspace.root, DEFAULT_PROFILE, settings), stopwatch) as runtime:
        graph, results = Graph(runtime.config), Results(runtime, Runner(workspace, stopwatch))
        for node in (graph.checks, graph.evaluation(0, "alfworld"), graph.evaluation(1, "alfworld")):
            results.folder(node)
        return results.folder(graph.stages[0])


def _run(workspace: Workspace, settings: Sequence[str], tracked: bool) -> None:
    take_over_process()
    stopwatch = _Stopwatch()
    stage = (_run_tracked if tracked else _run_plainly)(workspace, settings, stopwatch)
    from ratchet.results.history import read_history

    record = {
        "training_seconds": stopwatch.training_seconds,
        "step_ends": stopwatch.step_ends,
        "seconds_in_steps": sum(step["speed/seconds"] for step in read_history(stage)),
        "peak_megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        / (1e6 if sys.platform == "darwin" else 1e3),
    }
    write_json(workspace.root / _RECORD, record)


if __name__ == "__main__":
    _run(Workspace(Path(sys.argv[1])), *json.loads(sys.argv[2]))
