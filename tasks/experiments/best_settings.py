"""What a workspace's sweeps have found, for a run that is to train with it."""

import json
from datetime import datetime
from pathlib import Path

import optuna

from ratchet.common.errors import RatchetError
from ratchet.config.workspace import Workspace
from ratchet.storage.versions import refuse_newer
from ratchet.tasks.experiments.search import JOURNAL, OUTDATED_STUDY, STUDY, best_trials, journal_of


def latest_best_settings(workspace: Workspace) -> list[str]:
    """Give the best trial's swept settings, as for `--set`, of the sweep in which a trial finished last.

    A sweep that is still going or was cut off counts too. The list is empty if no sweep has a complete trial.
    """
    folders = sorted(journal.parent for journal in workspace.root.glob(f"runs/*/{JOURNAL}"))
    studies = [study for folder in folders if (study := _scored_study(folder))]
    if not studies:
        return []
    best = best_trials(max(studies, key=_last_advance))[0]
    return [f"{key}={json.dumps(value)}" for key, value in best.params.items()]


def _scored_study(folder: Path) -> optuna.Study | None:
    """Return a sweep's study if it has a complete trial. Today's objective comes before the outdated one."""
    refuse_newer(folder.glob("*.json"))
    try:
        storage = journal_of(folder)
    except ValueError as error:
        raise RatchetError(f"{folder / JOURNAL} is damaged. Restore it, or remove that sweep's folder.") from error
    stored = optuna.get_all_study_names(storage)
    studies = (optuna.load_study(storage=storage, study_name=one) for one in (STUDY, OUTDATED_STUDY) if one in stored)
    return next((study for study in studies if study.best_trials), None)


def _last_advance(study: optuna.Study) -> datetime:
    # The journal's own age would not do, since it is written whenever a sweep is opened or copied.
    return max(trial.datetime_complete for trial in study.trials if trial.datetime_complete)
