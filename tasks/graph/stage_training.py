"""Puts a stage together from its settings, trains it, and writes its result."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from ratchet.common.errors import OutOfMemoryError, WorkerLostError
from ratchet.common.seeds import derive_seed
from ratchet.config.schema import StageSettings
from ratchet.envs.base import Task
from ratchet.results.history import write_history
from ratchet.results.recording import TRAINING_EPISODES, Recording
from ratchet.results.run_folder import LIFECYCLE, MODEL, SLIPPED_MODEL
from ratchet.skills.bank import BANK_FILE, Bank
from ratchet.skills.library import Library
from ratchet.storage.files import write_json, write_jsonl, write_text
from ratchet.tasks.agents.freezing import keep_frozen, routes_after
from ratchet.tasks.agents.snapshot import Snapshot
from ratchet.tasks.graph.gauges import ProbeTexts, gauges_of
from ratchet.tasks.runtime.runtime import Runtime
from ratchet.tasks.runtime.stage_skills import admit, revisited_envs
from ratchet.training.checkpoints import Checkpoints
from ratchet.training.demonstrations import Demonstration, read_demonstrations
from ratchet.training.drift import Drift
from ratchet.training.loop import train
from ratchet.training.memory import MEMORY_FILE
from ratchet.training.memory_recorder import MemoryRecorder
from ratchet.training.metrics import Metrics
from ratchet.training.samples import TaughtRow
from ratchet.training.settling import Settling
from ratchet.training.stage import Kind, Stage
from ratchet.training.status import format_warning, step_status
from ratchet.training.watch import Watch

if TYPE_CHECKING:
    from ratchet.tasks.engines.placement import Trainee


@dataclass(frozen=True)
class StageTraining:
    runtime: Runtime
    settings: StageSettings
    start: Snapshot
    demonstrations: Mapping[str, Path]
    base_samples: Sequence[TaughtRow]
    checkpoints: Path
    on_step: Callable[[Sequence[Metrics]], None]
    on_checkpoint: Callable[[], None]
    probe_texts: ProbeTexts

    def run(self, folder: Path) -> None:
        """On Ray, lost workers are replaced, and the stage goes on from its last checkpoint."""
        runtime, settings, ray = self.runtime, self.settings, self.runtime.config.engines.ray
        seed, losses, shrink = derive_seed(runtime.config.seed, settings.name), Counter[int](), 1
        scratch = runtime.workspace.private / "sync" / self.checkpoints.name
        model, with_reference = self.start.model, settings.method.may_use_reference
        while True:
            try:
                with runtime.engines.trainee(model, settings.train, seed, scratch, shrink, with_reference) as trainee:
                    return self._train(trainee, folder)
            except OutOfMemoryError as error:
                shrink *= 2
                runtime.progress.say(f"{error} Going on from the last checkpoint with half as many.")
            except WorkerLostError as error:
                losses[saved := max(Checkpoints(self.checkpoints).steps(), default=0)] += 1
                if ray is None or losses[saved] > ray.restarts:
                    raise
                runtime.progress.say(f"{error} Going on from step {saved} with new workers.")

    def _train(self, trainee: "Trainee", folder: Path) -> None:
        runtime, settings, config = self.runtime, self.settings, self.runtime.config
        bank, memory, lead = self.start.read_bank(), self.start.read_memory(), settings.envs[0]
        admit(bank, runtime.workspace, settings, config.seed)
        routes = routes_after(self.start, config.stages, settings)
        # Frozen weights play these environments, so this stage can neither harm them nor judge their skills.
        frozen = routes.frozen if routes else {}
        # What concerns earlier environments alone is done once, with the first environment of a mixed stage.
        revisited = revisited_envs(settings, bank, config.envs.keys() - frozen)
        libraries = {env: runtime.library(bank, env, revisited if env == lead else ()) for env in settings.envs}
        recorders = {env: MemoryRecorder() for env in settings.envs}
        recording = {env: Recording() for env in settings.envs}
        buffers = {
            env: {one.task: one for one in read_demonstrations(file)} for env, file in self.demonstrations.items()
        }
        parts = [
            Stage(
                name=settings.name,
                seed=config.seed,
                settings=settings.train,
                env_name=env,
                env=runtime.env(env),
                agent=trainee.agent,
                learner=trainee.learner,
                demonstrations=buffers.get(env, {}),
                kinds=[
                    *settings.method.build(libraries[env]),
                    recording[env],
                    recorders[env],
                    *([Drift()] if env == lead else []),
                ],
                cache=runtime.workspace.private,
                memory={name: kept for name, kept in memory.envs.items() if name not in (*settings.envs, *frozen)},
                base_samples=self.base_samples,
                say=runtime.progress.say,
                frozen_sampler=trainee.frozen_sampler,
                mixed_with=[other for other in settings.envs if other != env],
                is_lead=env == lead,
            )
            for env in settings.envs
        ]
        played_again = (env for env in config.played_again(settings) if env not in frozen)
        earlier = {env: self._in_earlier(parts[0], env, bank, buffers) for env in played_again}
        for part in parts:
            part.earlier = earlier
        settling = None
        if (watched := settings.method.needs.watch) and (
            gauges := gauges_of(runtime, parts[0], watched, self.probe_texts)
        ):
            settling = Settling(Watch(watched, gauges, memory.levels), list(recorders.values()), folder / SLIPPED_MODEL)
            parts[0].kinds = [*parts[0].kinds, settling.watch]
        with runtime.progress.activity(f"Training: {settings.name}", settings.train.steps) as activity:
            for part in parts:
                part.note = activity.note

            def report(history: Sequence[Metrics]) -> None:
                activity.update(len(history), step_status(history[-1]))
                if warning := format_warning(settings.name, history):
                    runtime.progress.say(warning)
                self.on_step(history)

            lasting = settings.method.lasting_steps(settings.train)
            temperature = config.evaluation.temperature
            history = train(parts, self.checkpoints, temperature, report, lasting, self.on_checkpoint, settling)
            write_history(folder, history)
        trainee.learner.save_model(folder / MODEL)
        if routes:
            keep_frozen(self.start, routes, folder, runtime.progress.say)
        decisions = (decision for library in libraries.values() for decision in library.decisions)
        write_jsonl(folder / LIFECYCLE, sorted(decisions, key=lambda decision: decision.step))
        write_jsonl(folder / TRAINING_EPISODES, (one for kind in recording.values() for one in kind.kept))
        write_json(folder / BANK_FILE, bank)
        memory.envs |= {env: kind.kept for env, kind in recorders.items()}
        levels = settling.watch.levels if settling else memory.levels
        # An environment that has been trained on again is held to its new level.
        memory.levels = {name: level for name, level in levels.items() if name not in settings.envs}
        # With no indentation, which would give each token a line.
        write_text(folder / MEMORY_FILE, memory.model_dump_json())

    def _in_earlier(
        self, stage: Stage, env: str, bank: Bank, buffers: Mapping[str, Mapping[str, Demonstration]]
    ) -> Stage:
        """Make the stage as it would be in an earlier environment, with the skills that the agent has there."""
        kinds = [_ShowsSkills(self.runtime.library(bank, env))]
        own = self.runtime.config.last_trained(env, self.settings)
        place = replace(stage, env_name=env, env=self.runtime.env(env), demonstrations=buffers.get(env, {}))
        return replace(place, kinds=kinds, settings=own.train, method={axis: dict(kind) for axis, kind in own.method})


class _ShowsSkills(Kind):
    def __init__(self, library: Library) -> None:
        self._library = library

    def skills_for(self, task: Task) -> tuple[str, ...]:
        return tuple(self._library.lines_for(task))
