"""Run folders with outcomes of the test's choosing."""

from ratchet.config.loading import resolve
from ratchet.results.history import write_history
from ratchet.results.outcomes import write_outcomes
from ratchet.results.summary import Summary
from ratchet.storage.files import write_json
from ratchet.storage.store import identity
from ratchet.training.evaluation import Evaluation, Outcome

ENVS = ("alfworld", "webshop")
STEP = {"episodes": 10, "expert_tokens": 7, "speed/seconds": 30}


def cell(wins, first_task=0):
    """`wins` has 1, 0, or - for an episode that a fault took."""
    outcomes = [
        Outcome(task=str(number), type="t", subset=None, success=won == "1", score=won == "1", actions=[])
        for number, won in enumerate(wins, first_task)
        if won != "-"
    ]
    return Evaluation(outcomes=outcomes, lost=wins.count("-"))


def write_run(root, name, *rows, first_task=0, data="digest", origin="sample", **settings):
    """Each row has a string of wins for each environment."""
    envs = ENVS[: len(rows[0])]
    config = resolve({"stages": [{"env": env} for env in envs], "train": {"steps": 2}} | settings, root)
    matrix, folder = [[cell(wins, first_task) for wins in row] for row in rows], root / "runs" / name
    summary = Summary.of(name, config, dict.fromkeys(config.columns, origin), matrix)
    inputs = {env: {"data": data, "code": ""} for env in config.columns}
    write_json(folder / "run.json", {"version": 1, "identity": identity(config) | {"inputs": inputs}})
    write_json(folder / "metrics.json", summary)
    for row, cells in zip(summary.rows, matrix, strict=True):
        write_outcomes(folder / row, dict(zip(config.columns, cells, strict=True)))
        write_history(folder / row, [STEP] * 2)
