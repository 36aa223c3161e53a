"""A sweep's Optuna study, which any number of processes share through a journal file."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

import optuna
from filelock import FileLock, Timeout
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, Trial, TrialState

from ratchet.common.seeds import derive_seed
from ratchet.config.operations import Dimension, Range, SweepSettings
from ratchet.config.space import Point, Space
from ratchet.results.retention import retained_success, retention_metrics

JOURNAL, _LOCKS = "optuna-journal.log", ".locks"
STUDY, OUTDATED_STUDY = "sweep-2", "sweep"
"""Names of the Optuna studies for the current objective, and for the earlier one of ACC minus forgetting."""
RANDOM_TRIALS, TRIALS_BEFORE_PRUNING = 4, 3
_GUIDED_ATTEMPTS, _RANDOM_ATTEMPTS = 10, 300


def scores(
    settings: SweepSettings,
    success: Sequence[Sequence[float]],
    trained: Sequence[Sequence[int]],
    lost_abilities: Sequence[str] = (),
) -> dict[str, float]:
    """Score the stages so far. Lost abilities subtract 1 from the objective, which ranks a trial below all others.

    Forgetting is a peak less what is retained. Only the second part is in the objective, since to charge for the peak
    would pay a trial for learning less. With no earlier environment, all that was learned counts as retained.
    """
    metrics, retained = retention_metrics(success, trained), retained_success(success, trained)
    acc, weight = metrics["acc"] or 0.0, settings.retention_weight
    retained = acc if retained is None else retained
    objective = (acc + weight * retained) / (1 + weight) - bool(lost_abilities)
    return {"objective": objective, "acc": acc, "retained": retained, "forgetting": metrics["forgetting"] or 0.0}


def lost_abilities_of(trial: FrozenTrial) -> list[str]:
    return list(trial.user_attrs.get("lost_abilities", ()))


def best_trials(study: optuna.Study) -> list[FrozenTrial]:
    """Return the Pareto front, or the trials that tie for the best objective, with the highest objective first."""
    best = study.best_trials
    # A perfect trial with lost abilities ties with one that kept them and won nothing.
    best = [trial for trial in best if not lost_abilities_of(trial)] or best
    return sorted(best, key=lambda trial: -trial.user_attrs["scores"]["objective"])


def journal_of(folder: Path) -> JournalStorage:
    # Unlike Optuna's own lock, this one is freed when its process is killed.
    return JournalStorage(JournalFileBackend(str(folder / JOURNAL), FileLock(folder / _LOCKS / "journal")))  # type: ignore[arg-type]


def _distribution(dimension: Dimension) -> BaseDistribution:
    if not isinstance(dimension, Range):
        return CategoricalDistribution(dimension)
    if isinstance(dimension.low, int):
        return IntDistribution(dimension.low, int(dimension.high), log=dimension.log)
    return FloatDistribution(dimension.low, dimension.high, log=dimension.log)


class Search:
    def __init__(self, folder: Path, space: Space) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._locks, self._space, self._settings = folder / _LOCKS, space, space.base.sweep
        self._distributions = {key: _distribution(dimension) for key, dimension in space.dimensions.items()}
        self._is_pareto = self._settings.objective == "pareto"
        self._lock = FileLock(self._locks / "study")
        with self._lock:
            self._storage = journal_of(folder)
            self._stored = optuna.get_all_study_names(self._storage)
            self.study = self._outdated_study() if self._stored == [OUTDATED_STUDY] else self._current_study()

    def reopen_outdated_trials(self) -> int:
        """Queue the trials that an outdated objective scored to be run again, and return how many there were.

        They keep their numbers, and so their run folders. Until this is called, such a sweep reads as it was stored.
        """
        if OUTDATED_STUDY not in self._stored:
            return 0
        with self._lock:
            self.study = self._current_study()
            outdated = self._outdated_study().trials[len(self.study.trials) :]
            for trial in outdated:
                if trial.state == TrialState.FAIL:
                    self.study.add_trial(trial)
                elif trial.state == TrialState.COMPLETE:
                    self._add(trial.params, stages_trained=len(self._space.base.stages))
                else:
                    self._add(trial.params, stages_trained=max(trial.intermediate_values, default=0))
        return len(outdated)

    @contextmanager
    def claimed(self) -> Iterator[Trial | None]:
        """Claim a trial whose worker has died, or else a new one, or yield None. The claim ends with the block."""
        self.reopen_outdated_trials()
        with ExitStack() as held:
            with self._lock:
                trial = self._claim_running(held)
                if trial is None and self._propose():
                    trial = self._claim_running(held)
            yield trial

    def should_prune(self, trial: Trial, stages_done: int, objective: float) -> bool:
        """Whether the trial is below the median of completed trials. Those that lost abilities do not set the bar."""
        if self._is_pareto:
            return False
        if stages_done not in self.study.trials[trial.number].intermediate_values:
            trial.report(objective, stages_done)
        sound = [one for one in self.study.get_trials(states=[TrialState.COMPLETE]) if not lost_abilities_of(one)]
        rivals = [one.intermediate_values[stages_done] for one in sound if stages_done in one.intermediate_values]
        saves_training = trial.user_attrs["stages_trained"] <= stages_done < len(self._space.base.stages)
        may_prune = self._settings.prune and saves_training and len(rivals) >= TRIALS_BEFORE_PRUNING
        return may_prune and objective < median(rivals)

    def complete(self, trial: Trial, scored: dict[str, float], lost_abilities: Sequence[str] = ()) -> None:
        trial.set_user_attr("scores", scored)
        trial.set_user_attr("lost_abilities", list(lost_abilities))
        if self._is_pareto:
            self.study.tell(trial, [scored[name] - bool(lost_abilities) for name in ("acc", "retained")])
        else:
            self.study.tell(trial, scored["objective"])

    def abandon(self, trial: Trial, state: TrialState, reason: str) -> None:
        trial.set_user_attr("reason", reason)
        self.study.tell(trial, state=state)

    def finished(self) -> list[FrozenTrial]:
        return [trial for trial in self.study.trials if trial.state.is_finished()]

    def best(self) -> list[FrozenTrial]:
        return best_trials(self.study)

    def _current_study(self) -> optuna.Study:
        directions = [StudyDirection.MAXIMIZE] * (2 if self._is_pareto else 1)
        return optuna.create_study(storage=self._storage, study_name=STUDY, directions=directions, load_if_exists=True)

    def _outdated_study(self) -> optuna.Study:
        return optuna.load_study(storage=self._storage, study_name=OUTDATED_STUDY)

    def _add(self, point: Point, stages_trained: int = 0) -> None:
        # In one write, so that a kill cannot leave a trial without its settings.
        self.study.add_trial(
            optuna.trial.create_trial(
                state=TrialState.RUNNING,
                params=dict(point),
                distributions=self._distributions,
                user_attrs={"stages_trained": stages_trained},
            )
        )

    def _claim_running(self, held: ExitStack) -> Trial | None:
        study_id = self._storage.get_study_id_from_name(STUDY)
        for running in self.study.get_trials(states=[TrialState.RUNNING]):
            try:
                held.enter_context(FileLock(self._locks / f"trial-{running.number}").acquire(blocking=False))
            except Timeout:
                continue
            # Its worker may have finished it and let go since the list was read.
            if self.study.trials[running.number].state == TrialState.RUNNING:
                return Trial(
                    self.study, self._storage.get_trial_id_from_study_id_trial_number(study_id, running.number)
                )
        return None

    def _propose(self) -> bool:
        """Add a trial with untried settings. Return False if there are enough trials, or no new setting is found."""
        trials = self.study.trials
        if len(trials) < self._settings.trials:
            tried = {None, *(self._space.experiment(trial.params) for trial in trials)}
            seen = set()
            for point in self._candidates(trials):
                if (values := tuple(point.values())) not in seen and self._space.experiment(point) not in tried:
                    self._add(point)
                    return True
                seen.add(values)
        return False

    def _candidates(self, trials: list[FrozenTrial]) -> Iterator[Point]:
        """Yield settings to try. They are seeded by the trial's number, so that resuming does not change the draws."""
        seed = derive_seed(self._space.base.seed, "sweep", len(trials)) % 2**32
        guided = optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_TRIALS)
        for sampler, attempts in ((guided, _GUIDED_ATTEMPTS), (optuna.samplers.RandomSampler(seed), _RANDOM_ATTEMPTS)):
            copy = optuna.create_study(directions=self.study.directions, sampler=sampler)
            copy.add_trials(trials)
            for _ in range(attempts):
                candidate = copy.ask(self._distributions)
                copy.tell(candidate, state=TrialState.FAIL)
                yield candidate.params
