"""Which step takes what from which. Prefect and DVC both go through this, so they cannot train differently."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path

from ratchet.config.model import POCKET
from ratchet.config.schema import BASE, Config, StageSettings
from ratchet.envs.base import Split
from ratchet.methods.retention.anchor import AnchorSettings
from ratchet.probes.readings import ProbeReading, read_readings
from ratchet.probes.text import OwnTextProbeSettings
from ratchet.results.abilities import fallen, fallen_envs, probe_columns
from ratchet.storage.files import read_model
from ratchet.tasks.agents.snapshot import Snapshot
from ratchet.tasks.checks.data_checks import checks_job
from ratchet.tasks.graph.probing import held_out_samples_job, probes_job, protecting_samples_job
from ratchet.tasks.graph.results import Results
from ratchet.tasks.graph.runner import Runner, Step
from ratchet.tasks.graph.steps import DEMONSTRATIONS, EVALUATION, Deferred, Job, Pipeline
from ratchet.training.evaluation import Evaluation
from ratchet.training.metrics import Metrics


class Chain:
    """Each method runs its step, after those that it needs, and returns the folder of its result."""

    def __init__(self, pipeline: Pipeline, runner: Runner, inherited: Mapping[str, Path] | None = None) -> None:
        """`inherited` has the rows of the matrix that another run has trained."""
        self.pipeline, self.config, self.runner = pipeline, pipeline.config, runner
        self.inherited = dict(inherited or {})
        self._rows = dict(self.inherited)
        self.demonstrations, self.probes = cache(self._demonstrations), cache(self._probes)
        self.results = Results(runner)

    def _demonstrations(self, env: str) -> Path:
        return self.results.get(Step("demonstrate", env), self.pipeline.demonstrations(env))

    def demonstration_files(self) -> dict[str, Path]:
        return {env: self.demonstrations(env) / DEMONSTRATIONS for env in self.config.demonstrated(self.inherited)}

    def checks(self) -> Path:
        job = checks_job(self.pipeline, self.demonstration_files(), self.pipeline.seed_banks())
        return self.results.get(Step("check"), job)

    def base(self) -> Path:
        if BASE not in self._rows:
            self._rows[BASE] = self.results.get(Step("build", BASE), self.base_job())
        return self._rows[BASE]

    def base_job(self) -> Job:
        return self.pipeline.base({env: self.demonstrations(env) for env in self.config.base_envs})

    def take(self, row: str, result: Path) -> None:
        """Use an existing result for this row, so that it is not trained."""
        self._rows[row] = result

    def stage(
        self,
        number: int,
        on_step: Callable[[Sequence[Metrics]], None] = lambda history: None,
        begun_as: str | None = None,
        adapt: Callable[[Job], Job] = lambda job: job,
    ) -> Path:
        def after_step(history: Sequence[Metrics]) -> None:
            self.runner.share_checkpoint(job)
            on_step(history)

        settings = self.config.stages[number]
        if settings.name not in self._rows:
            job = adapt(self.stage_job(number, settings, begun_as, after_step))
            self._rows[settings.name] = self.results.get(Step("train", settings.name), job)
        return self._rows[settings.name]

    def stage_job(
        self,
        number: int,
        settings: StageSettings,
        begun_as: str | None = None,
        on_step: Callable[[Sequence[Metrics]], None] = lambda history: None,
    ) -> Job:
        """Of a stage with these settings in that place."""
        demonstrations = {env: self.demonstrations(env) for env in settings.demonstrated}
        base_samples = self._protecting_samples(anchor) if (anchor := settings.method.anchor) else None
        return self.pipeline.stage(settings, self.snapshot(number), demonstrations, on_step, begun_as, base_samples)

    def _protecting_samples(self, anchor: AnchorSettings) -> Deferred:
        job = protecting_samples_job(self.pipeline, self.snapshot(0), anchor)
        return Deferred(job.key, partial(self.results.get, Step("sample", "the base for the guard"), job))

    def _probes(self, row: int) -> dict[str, ProbeReading]:
        """What the probes of general ability measure of the agent after `row` stages."""
        if not (probes := self.config.ability_probes):
            return {}
        held_out = {
            probe.title: self.results.get(
                Step("sample", "the base for a probe"), held_out_samples_job(self.pipeline, self.snapshot(0), probe)
            )
            for probe in probes
            if isinstance(probe, OwnTextProbeSettings)
        }
        anchors = dict.fromkeys(filter(None, (stage.method.anchor for stage in self.config.stages)))
        protecting = {one.key: one for one in map(self._protecting_samples, anchors)}
        title = self.config.stages[row - 1].name if row else BASE
        job = probes_job(self.pipeline, self.snapshot(row), title, held_out, list(protecting.values()))
        return read_readings(self.results.get(Step("probe", title), job))

    def lost_abilities(self, row: int) -> list[str]:
        """Always against the base, so that small falls cannot add up from one champion to the next."""
        config = self.config

        def success(number: int) -> dict[str, float]:
            agent, title = self.snapshot(number), config.stages[number - 1].name if number else BASE
            # A probe such as AIME has test tasks only.
            return {
                env: self.evaluation(
                    agent, env, title, "validation" if self.pipeline.env(env).all_tasks("validation") else None
                ).success
                for env in config.untrained_envs
            }

        probes = probe_columns(config.ability_probes, [self.probes(0), self.probes(row)])
        return [*fallen(probes), *fallen_envs(success(0), success(row), config.registry.tolerance)]

    def snapshot(self, row: int) -> Snapshot:
        """The agent after `row` stages."""
        if row == 0 and self.config.model.name != POCKET:
            return Snapshot(self.config.model.name)
        return Snapshot.of(self.stage(row - 1) if row else self.base())

    def evaluation(self, snapshot: Snapshot, env: str, title: str, split: Split | None = None) -> Evaluation:
        step = Step("validate" if split == "validation" else "evaluate", f"{title} on {env}")
        job = self.pipeline.evaluation(snapshot, env, f"{title} for {split}" if split else title, split)
        return read_model(self.results.get(step, job) / EVALUATION, Evaluation)

    def under(self, config: Config) -> "Chain":
        """For evaluating with other settings. Environments that both have are not opened twice. Close its pipeline."""
        other = Pipeline(self.pipeline.workspace, config, self.pipeline.progress)
        open_own = other.env
        other.env = cache(lambda name: self.pipeline.env(name) if name in self.config.envs else open_own(name))
        return Chain(other, self.runner)
