"""A stage's skills in MLflow: a curve of contribution and one of use for each, the bank, and the lifecycle."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from pydantic import TypeAdapter

from ratchet.results.run_folder import LIFECYCLE
from ratchet.skills.bank import BANK_FILE, Decision
from ratchet.skills.formats import read_bank
from ratchet.storage.files import read_records
from ratchet.tasks.tracking.tracker import TrackedRun
from ratchet.training.evaluation import Evaluation


def log_skills(tracked: TrackedRun, result: Path, split: str, row: Mapping[str, Evaluation]) -> None:
    if not read_bank(result / BANK_FILE).skills:
        return
    rows: dict[int, dict[str, float]] = defaultdict(dict)
    for env, cell in row.items():
        rows[0][f"{split}/success_without_skills/{env}"] = (cell.without_skills or cell).success
    for decision in read_records(result / LIFECYCLE, TypeAdapter(Decision)):
        # A decision counts the steps taken, and the other curves number theirs from 0.
        at = rows[max(decision.step - 1, 0)]
        at[f"skills/{decision.op}"] = at.get(f"skills/{decision.op}", 0) + 1
        if decision.contribution is not None:
            at[f"skill_contribution/{decision.skill}"] = decision.contribution
            at[f"skill_use/{decision.skill}"] = decision.exposure
    tracked.log_rows(rows)
    for name in (BANK_FILE, LIFECYCLE):
        tracked.log_file(result / name, "skills")
