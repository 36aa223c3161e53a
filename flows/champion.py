"""The flow that measures the champion again, on today's validation tasks."""

from collections.abc import Sequence
from typing import cast

from prefect import flow

from ratchet.config.loading import DEFAULT_PROFILE, load_config
from ratchet.tasks.experiments.reevaluation import reevaluate
from ratchet.tasks.graph.prefect_runner import PrefectRunner
from ratchet.tasks.orchestration.alarms import regressed
from ratchet.tasks.orchestration.artifacts import show_table
from ratchet.tasks.orchestration.repeated_runs import unless_already_running
from ratchet.tasks.tracking.recorded_files import RecordedFiles


@flow(name="ratchet-champion")
@unless_already_running
def champion(workspace: str = ".", profile: str = DEFAULT_PROFILE, settings: Sequence[str] = ()) -> dict[str, float]:
    """Return the champion's success on each of its environments. It reads only `registry` and `publish`."""
    runner = PrefectRunner(workspace)
    config = load_config(runner.workspace.root, profile, settings)
    registry, progress = config.registry, runner.progress
    readings = reevaluate(runner, registry, config.model.trust_remote_code)
    if readings:
        RecordedFiles(runner.workspace, config.publish, progress).send([runner.workspace.raw_data])
        show_table("champion", registry.name, [reading.row() for reading in readings], "Success on validation tasks.")
    else:
        progress.say(f"{registry.name} has no champion yet.")
    for reading in readings:
        progress.say(str(reading))
    if fallen := " ".join(str(reading) for reading in readings if reading.has_fallen):
        return cast(dict[str, float], regressed(registry.name, f"The champion of {registry.name} has fallen. {fallen}"))
    return {reading.env: reading.now for reading in readings}
