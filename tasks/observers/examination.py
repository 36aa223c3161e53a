"""Measures the agents of a promotion alike: on this run's validation tasks and probes, with the same seeds."""

from collections.abc import Mapping
from contextlib import ExitStack

from ratchet.common.errors import RatchetError
from ratchet.common.seeds import derive_seed
from ratchet.config.schema import Config
from ratchet.envs.base import EnvSettings
from ratchet.probes.base import ProbeSettings
from ratchet.probes.readings import ProbeReading, read_readings
from ratchet.probes.text import OwnTextProbeSettings
from ratchet.storage.store import fingerprint, identity
from ratchet.tasks.graph.measuring_nodes import Evaluate, Probe
from ratchet.tasks.graph.results import Results
from ratchet.tasks.graph.run import Run
from ratchet.tasks.observers.entrants import Entrant
from ratchet.tasks.runtime.identities import TRAINING_ONLY, env_identity
from ratchet.tasks.runtime.runtime import Runtime
from ratchet.training.evaluation import Evaluation


class Examination:
    def __init__(self, run: Run, envs: Mapping[str, EnvSettings], opened: ExitStack) -> None:
        """`envs` has the settings of environments that only champions know. `opened` closes what this opens."""
        # The base wrote the items of `own_text` in its own tokens, and no champion is expected to do better on them.
        self.probes = [probe for probe in run.config.ability_probes if not isinstance(probe, OwnTextProbeSettings)]
        probes = (*self.probes, OwnTextProbeSettings(samples=0))
        self._config = run.config.model_copy(update={"envs": {**envs, **run.config.envs}, "probes": probes})
        self._run, self._opened = run, opened
        self._runtime = self._open(self._config, run.runtime)
        self._results = {(self._config.prompt, 0): run.results.under(self._runtime)}

    def conditions(self, env: str) -> str:
        """Name what must be equal for two agents' success to be ranked. The seed and the engine only add noise."""
        tasks = env_identity(self._runtime, env, without=TRAINING_ONLY)
        return fingerprint([tasks, self._config.evaluation.temperature])[:16]

    @staticmethod
    def probe_conditions(probe: ProbeSettings) -> str:
        return fingerprint(identity(probe))[:16]

    def most_plays(self, env: str) -> int:
        """Playing again tells nothing new where nothing is sampled."""
        is_sampled = self._config.evaluation.temperature > 0 and not self._runtime.env(env).is_measured_by_loss
        return 1 + self._config.registry.replays * is_sampled

    def evaluation(self, entrant: Entrant, env: str, play: int = 0) -> Evaluation:
        """Play 0 has the run's own seeds, and each later one has fresh seeds."""
        if not self._runtime.env(env).all_tasks("validation"):
            raise RatchetError(f"{env} has no validation tasks.")
        title = f"{entrant.title} (replay {play})" if play else entrant.title
        return Evaluate.of(entrant.agent, title, env, "validation").read(self._results_for(entrant, play))

    def reading(self, entrant: Entrant, probe: ProbeSettings) -> ProbeReading:
        node = Probe(f"{entrant.title} for promotion", entrant.agent, (), ())
        return read_readings(self._results[self._config.prompt, 0].folder(node))[probe.title]

    def _results_for(self, entrant: Entrant, play: int) -> Results:
        """An agent keeps its own way of being prompted, and all else is the same for everyone."""
        prompt, seed = entrant.config.prompt, self._config.seed
        if (prompt, play) not in self._results:
            changes = {"prompt": prompt, "seed": derive_seed(seed, "promotion", play) if play else seed}
            engines = self._results_for(entrant, 0).runtime.engines if play else None
            runtime = self._open(self._config.model_copy(update=changes), self._runtime)
            # Starting a sampler can take minutes, and only the seeds differ from the first play.
            runtime.engines = engines or runtime.engines
            self._results[prompt, play] = self._run.results.under(runtime)
        return self._results[prompt, play]

    def _open(self, config: Config, lender: Runtime) -> Runtime:
        return self._opened.enter_context(Runtime(lender.workspace, config, lender.progress, lender=lender))
