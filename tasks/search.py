"""A sweep's Optuna study, which any number of processes share through a journal file."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import optuna
from filelock import FileLock, Timeout
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial, Trial, TrialState

from ratchet.config.operations import Dimension, Range, SweepSettings
from ratchet.config.space import Point, Space
from ratchet.results.retention import retention_metrics
from ratchet.seeds import derive_seed

STUDY, JOURNAL = "sweep", "optuna-journal.log"
RANDOM_TRIALS, TRIALS_BEFORE_PRUNING = 4, 3
_GUIDED_ATTEMPTS, _RANDOM_ATTEMPTS = 10, 300
optuna.logging.set_verbosity(optuna.logging.WARNING)


def scores(
    settings: SweepSettings, success: Sequence[Sequence[float]], trained: Sequence[Sequence[int]]
) -> dict[str, float]:
    """Of the stages so far."""
    metrics = retention_metrics(success, trained)
    acc, forgetting = metrics["acc"] or 0.0, metrics["forgetting"] or 0.0
    return {"objective": acc - settings.retention_weight * forgetting, "acc": acc, "forgetting": forgetting}


def _distribution(dimension: Dimension) -> BaseDistribution:
    if not isinstance(dimension, Range):
        return CategoricalDistribution(dimension)
    if isinstance(dimension.low, int):
        return IntDistribution(dimension.low, int(dimension.high), log=dimension.log)
    return FloatDistribution(dimension.low, dimension.high, log=dimension.log)


class Search:
    def __init__(self, folder: Path, space: Space) -> None:
        self._locks, self._space, self._settings = folder / ".locks", space, space.base.sweep
        self._distributions = {key: _distribution(dimension) for key, dimension in space.dimensions.items()}
        self._is_pareto = self._settings.objective == "pareto"
        self._lock = FileLock(self._locks / "study")
        with self._lock:
            # Unlike Optuna's own lock, this one is freed when its process is killed.
            backend = JournalFileBackend(str(folder / JOURNAL), FileLock(self._locks / "journal"))  # type: ignore[arg-type]
            self._storage = JournalStorage(backend)
            self.study = optuna.create_study(
                storage=self._storage,
                study_name=STUDY,
                directions=["maximize", "minimize"] if self._is_pareto else ["maximize"],
                pruner=optuna.pruners.MedianPruner(n_startup_trials=TRIALS_BEFORE_PRUNING),
                load_if_exists=True,
            )

    @contextmanager
    def claimed(self) -> Iterator[Trial | None]:
        """A trial whose worker has died, else a new one, else None. One that the block leaves open is free again."""
        with ExitStack() as held:
            with self._lock:
                trial = self._unattended(held)
                if trial is None and self._propose():
                    trial = self._unattended(held)
            yield trial

    def should_prune(self, trial: Trial, stages_done: int, objective: float) -> bool:
        if self._is_pareto:
            return False
        if stages_done not in self.study.trials[trial.number].intermediate_values:
            trial.report(objective, stages_done)
        return self._settings.prune and stages_done < len(self._space.base.stages) and trial.should_prune()

    def complete(self, trial: Trial, scored: dict[str, float]) -> None:
        trial.set_user_attr("scores", scored)
        self.study.tell(trial, [scored["acc"], scored["forgetting"]] if self._is_pareto else scored["objective"])

    def abandon(self, trial: Trial, state: TrialState, reason: str) -> None:
        trial.set_user_attr("reason", reason)
        self.study.tell(trial, state=state)

    def finished(self) -> list[FrozenTrial]:
        return [trial for trial in self.study.trials if trial.state.is_finished()]

    def best(self) -> list[FrozenTrial]:
        """The Pareto front, or the trials that tie for the best sum. The highest sum comes first."""
        return sorted(self.study.best_trials, key=lambda trial: -trial.user_attrs["scores"]["objective"])

    def _unattended(self, held: ExitStack) -> Trial | None:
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
        """False when there are trials enough, or no setting is left that differs from those tried."""
        trials = self.study.trials
        if len(trials) < self._settings.trials:
            tried = {None, *(trial.user_attrs["experiment"] for trial in trials)}
            seen = set()
            for point in self._candidates(trials):
                if (values := tuple(point.values())) not in seen and (
                    experiment := self._space.experiment(point)
                ) not in tried:
                    # In one write, so that a kill cannot leave a trial without its settings.
                    self.study.add_trial(
                        optuna.trial.create_trial(
                            state=TrialState.RUNNING,
                            params=dict(point),
                            distributions=self._distributions,
                            user_attrs={"experiment": experiment},
                        )
                    )
                    return True
                seen.add(values)
        return False

    def _candidates(self, trials: list[FrozenTrial]) -> Iterator[Point]:
        """Drawn on a copy of the study with a seed for each trial, so that a resumed sweep draws as an unbroken one."""
        seed = derive_seed(self._space.base.seed, "sweep", len(trials)) % 2**32
        guided = optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_TRIALS)
        for sampler, attempts in ((guided, _GUIDED_ATTEMPTS), (optuna.samplers.RandomSampler(seed), _RANDOM_ATTEMPTS)):
            copy = optuna.create_study(directions=self.study.directions, sampler=sampler)
            copy.add_trials(trials)
            for _ in range(attempts):
                candidate = copy.ask(self._distributions)
                copy.tell(candidate, state=TrialState.FAIL)
                yield candidate.params
