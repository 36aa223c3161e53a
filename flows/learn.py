"""The flow that trains the champion further on what has arrived in an inbox."""

from collections.abc import Sequence
from typing import cast

from prefect import flow

from ratchet.common.errors import RatchetError
from ratchet.config.loading import DEFAULT_PROFILE
from ratchet.tasks.experiments.best_settings import latest_best_settings
from ratchet.tasks.graph.prefect_runner import PrefectRunner
from ratchet.tasks.inbox.arrivals import DEFAULT_INBOX
from ratchet.tasks.inbox.learning import Learning
from ratchet.tasks.inbox.ledger import USUAL_LEAST_ROWS
from ratchet.tasks.orchestration.alarms import announce_refusal, regressed
from ratchet.tasks.orchestration.artifacts import show_table
from ratchet.tasks.orchestration.repeated_runs import unless_already_running


@flow(name="ratchet-learn")
@unless_already_running
def learn(
    workspace: str = ".",
    profile: str = DEFAULT_PROFILE,
    settings: Sequence[str] = (),
    inbox: str = DEFAULT_INBOX,
    min_rows: int = USUAL_LEAST_ROWS,
    best_of_sweep: bool = False,
) -> dict[str, str]:
    """Return the outcome of each batch that was trained or set aside. `inbox` is a folder or an S3 prefix."""
    runner = PrefectRunner(workspace)
    swept = latest_best_settings(runner.workspace) if best_of_sweep else []
    # The model and the prompts are the champion's, and the sweep's stages are not this run's.
    if swept := [one for one in swept if one.startswith(("method.", "train."))]:
        runner.progress.say(f"From the latest sweep: {', '.join(swept)}.")
    elif best_of_sweep:
        runner.progress.say("No sweep has found settings of `method` or `train` yet.")
    learning = Learning(runner, profile, [*swept, *settings])
    report, model = learning.learn_from(inbox, min_rows), learning.registry.name
    if rows := [{"batch": one.name, "outcome": one.outcome, "reason": one.reason} for one in report.settled]:
        show_table("inbox", model, rows, "What became of each batch.")
    for batch in (batch for batch in report.settled if batch.outcome != "promoted" and batch not in report.harmful):
        announce_refusal(model, str(batch))
    if report.harmful:
        harm = f"The champion of {model} stays, since learning a batch did harm."
        return cast(dict[str, str], regressed(model, " ".join([harm, *map(str, report.harmful), *report.failures])))
    if report.failures:
        raise RatchetError("\n".join(report.failures))
    return {batch.name: batch.outcome for batch in report.settled}
