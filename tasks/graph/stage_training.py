"""Puts a stage together from its settings, trains it, and writes its result."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ratchet.common.errors import OutOfMemoryError, WorkerLostError
from ratchet.common.seeds import derive_seed
from ratchet.config.schema import StageSettings
from ratchet.results.history import write_history
from ratchet.results.recording import TRAINING_EPISODES, Recording
from ratchet.results.run_folder import LIFECYCLE, MODEL
from ratchet.skills.bank import BANK_FILE
from ratchet.storage.files import write_json, write_jsonl, write_text
from ratchet.tasks.agents.snapshot import Snapshot
from ratchet.tasks.runtime.runtime import Runtime
from ratchet.tasks.runtime.stage_skills import admit, revisited_envs
from ratchet.training.checkpoints import Checkpoints
from ratchet.training.demonstrations import read_demonstrations
from ratchet.training.drift import Drift
from ratchet.training.loop import train
from ratchet.training.memory import MEMORY_FILE
from ratchet.training.memory_recorder import MemoryRecorder
from ratchet.training.metrics import Metrics
from ratchet.training.samples import TaughtRow
from ratchet.training.stage import Stage
from ratchet.training.status import format_warning, step_status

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

    def run(self, folder: Path) -> None:
        """On Ray, lost workers are replaced, and the stage goes on from its last checkpoint."""
        runtime, settings, ray = self.runtime, self.settings, self.runtime.config.engines.ray
        seed, losses, shrink = derive_seed(runtime.config.seed, settings.name), Counter[int](), 1
        scratch = runtime.workspace.private / "sync" / self.checkpoints.name
        while True:
            try:
                with runtime.engines.trainee(self.start.model, settings.train, seed, scratch, shrink) as trainee:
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
        # What concerns earlier environments alone is done once, with the first environment of a mixed stage.
        revisited = revisited_envs(settings, bank, config.envs)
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
                memory={name: kept for name, kept in memory.envs.items() if name not in settings.envs},
                base_samples=self.base_samples,
                say=runtime.progress.say,
                frozen_sampler=trainee.frozen_sampler,
            )
            for env in settings.envs
        ]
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
            write_history(folder, train(parts, self.checkpoints, temperature, report, lasting, self.on_checkpoint))
        trainee.learner.save_model(folder / MODEL)
        decisions = (decision for library in libraries.values() for decision in library.decisions)
        write_jsonl(folder / LIFECYCLE, sorted(decisions, key=lambda decision: decision.step))
        write_jsonl(folder / TRAINING_EPISODES, (one for kind in recording.values() for one in kind.kept))
        write_json(folder / BANK_FILE, bank)
        memory.envs |= {env: kind.kept for env, kind in recorders.items()}
        # With no indentation, which would give each token a line.
        write_text(folder / MEMORY_FILE, memory.model_dump_json())
