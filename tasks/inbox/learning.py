"""Takes in what is new in an inbox, and trains a stage from the champion on each batch."""

import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from filelock import FileLock

from ratchet.common.errors import EnvironmentFaultError, OutageError, RatchetError, suggestion
from ratchet.config.loading import load_config
from ratchet.config.operations import PublishSettings
from ratchet.tasks.graph.execute import execute
from ratchet.tasks.graph.runner import Runner
from ratchet.tasks.inbox.arrivals import Arrival, inbox_folder, new_arrivals
from ratchet.tasks.inbox.batches import BatchMaker
from ratchet.tasks.inbox.ledger import FEWEST_ROWS, InboxBatch, Ledger
from ratchet.tasks.inbox.planning import Planner
from ratchet.tasks.observers.registration import Registration
from ratchet.tasks.observers.usual import usual_observers
from ratchet.tasks.tracking.registry import Registry
from ratchet.tasks.tracking.tracker import Tracker, reaching_mlflow
from ratchet.tasks.tracking.versioning import slug, track

_MOST_ERRORS = 3


@dataclass
class InboxReport:
    settled: list[InboxBatch] = field(default_factory=list)
    """The batches that have been trained or set aside this time."""
    harmful: list[InboxBatch] = field(default_factory=list)
    """Those of them whose agent has lost something."""
    failures: list[str] = field(default_factory=list)


class Learning:
    def __init__(self, runner: Runner, profile: str, assignments: Sequence[str]) -> None:
        self._runner, self._workspace, self._say = runner, runner.workspace, runner.progress.say
        self._profile, self._assignments = profile, assignments
        self._ledger, self._report = Ledger(runner.workspace), InboxReport()
        self.registry = load_config(runner.workspace.root, profile, assignments).registry
        if not self.registry.enabled:
            raise RatchetError("Learning from an inbox starts from the champion, so registry.enabled must be true.")

    def learn_from(self, inbox: str, least_rows: int) -> InboxReport:
        if least_rows < FEWEST_ROWS:
            raise RatchetError(f"A batch needs a row for each split, so its least size must be {FEWEST_ROWS} or more.")
        private = self._workspace.private
        with FileLock(private / "inbox.lock"):
            with tempfile.TemporaryDirectory(prefix="arrivals-", dir=private) as scratch:
                settled = {mark for batch in self._ledger.batches() for mark in batch.files}
                folder = self._runner.do("fetch", "the inbox", partial(inbox_folder, self._workspace, inbox))
                self._take_in(list(new_arrivals(folder, settled, Path(scratch))), least_rows)
            untrained = [batch for batch in self._ledger.batches() if batch.outcome == "untrained"]
            # A batch that kills its process must not stand before the others for ever.
            for batch in sorted(untrained, key=lambda batch: batch.attempts):
                self._train(batch)
        if not (untrained or self._report.settled):
            self._say("The inbox has no new batch, so nothing is trained.")
        return self._report

    def _planner(self) -> Planner:
        """The champion is asked for afresh, since the batch before may have changed it, and so may a rollback."""
        registry = Registry(Tracker(self._workspace).client, self._workspace, self.registry.name)
        with reaching_mlflow():
            if not (champion := registry.champion()):
                advice = f"`ratchet run` trains the first.{registry.other_models()}"
                raise RatchetError(f"{registry.name} has no champion to learn from. {advice}")
            folder = registry.download(champion)
        return Planner(self._workspace, self._profile, self._assignments, folder)

    def _take_in(self, arrivals: Sequence[Arrival], least_rows: int) -> None:
        if not arrivals:
            return
        planner, by_env = self._planner(), defaultdict(list)
        # An environment's name may not suit a folder.
        by_folder = {slug(env): env for env in planner.envs}
        for arrival in arrivals:
            by_env[by_folder.get(arrival.folder, arrival.folder)].append(arrival)
        for env, own in by_env.items():
            if env not in planner.envs:
                advice = f"{suggestion(env, planner.envs)} Move it to one of: {', '.join(by_folder)}."
                self._report.failures.append(f"{own[0].name} is in no environment's folder.{advice}")
                continue
            maker = BatchMaker(self._runner, planner, env, least_rows)
            try:
                maker.take(own)
            except (RatchetError, EnvironmentFaultError) as error:
                self._report.failures.append(f"The files for {env} could not be checked. {error}")
            for batch in maker.set_aside:
                self._settle(batch)

    def _train(self, batch: InboxBatch) -> None:
        planner, observers = self._planner(), usual_observers()
        batch.attempts += 1
        self._ledger.save(batch)
        plan = None
        try:
            plan = planner.plan(batch)
            self._put_under_dvc(batch, plan.config.publish)
            batch.run = execute(plan, self._runner, observers).folder.name
        except (RatchetError, EnvironmentFaultError) as error:
            batch.reason = f"It could not be trained. {error}"
            self._report.failures.append(f"{batch.name} could not be trained. {error}")
            # Refused settings and an outage say nothing against the batch, and any other error may not either.
            batch.errors += bool(plan) and not isinstance(error, OutageError)
            if batch.errors < _MOST_ERRORS:
                self._ledger.save(batch)
                return
            batch.outcome = "set aside"
        else:
            [verdict] = (one.verdicts[batch.name] for one in observers if isinstance(one, Registration))
            batch.outcome, batch.reason = "promoted" if verdict.promoted else "not promoted", verdict.reason
            self._report.harmful += [batch] * verdict.has_fallen
        self._settle(batch)

    def _put_under_dvc(self, batch: InboxBatch, settings: PublishSettings) -> None:
        """The files are tracked where they lie, so that `dvc pull` brings back what the champion's settings name."""
        if settings.enabled:
            files = sorted(self._ledger.folder(batch.name).glob("*.jsonl"))
            action = partial(track, self._workspace, files, settings.push, self._runner.progress)
            self._runner.do("version", batch.name, action)

    def _settle(self, batch: InboxBatch) -> None:
        self._ledger.save(batch)
        self._report.settled.append(batch)
        self._say(str(batch))
