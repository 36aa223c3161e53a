"""Sets the champion's success today beside what it had when it was promoted."""

from dataclasses import dataclass
from functools import partial
from uuid import uuid4

from scipy.stats import fisher_exact

from ratchet.config.operations import RegistrySettings
from ratchet.config.schema import envs_of
from ratchet.results.falls import has_fallen
from ratchet.results.intervals import LEVEL
from ratchet.tasks.agents.snapshot import Snapshot
from ratchet.tasks.agents.stored_agent import StoredAgent
from ratchet.tasks.graph.runner import Runner
from ratchet.tasks.runtime.runtime import Runtime
from ratchet.tasks.tracking.lineage import source_tags
from ratchet.tasks.tracking.registry import Registry, recorded_success
from ratchet.tasks.tracking.traces import log_traces
from ratchet.tasks.tracking.tracker import Tracker
from ratchet.training.evaluation import Evaluation


@dataclass(frozen=True)
class Reading:
    env: str
    now: float
    before: float | None
    """Its success when it was promoted. None where the alias was set by hand on a version never compared."""
    episodes: int
    tolerance: float

    @property
    def is_past_tolerance(self) -> bool:
        return has_fallen(self.before or 0, self.now, self.tolerance)

    @property
    def has_fallen(self) -> bool:
        """The earlier episodes are not kept, so the two rates are compared unpaired, by Fisher's exact test."""
        wins = [round(rate * self.episodes) for rate in (self.before or 0, self.now)]
        chance = fisher_exact([[won, self.episodes - won] for won in wins], alternative="greater").pvalue
        return self.is_past_tolerance and bool(chance < (1 - LEVEL) / 2)

    def row(self) -> dict[str, object]:
        before = None if self.before is None else round(100 * self.before, 1)
        return {
            "env": self.env,
            "when promoted %": before,
            "now %": round(100 * self.now, 1),
            "fallen": self.has_fallen,
        }

    def __str__(self) -> str:
        before = "" if self.before is None else f", and {100 * self.before:.1f} when promoted"
        verdict = " It has fallen past the tolerance." if self.has_fallen else " That is within noise."
        return f"{self.env}: {100 * self.now:.1f} now{before}.{verdict * self.is_past_tolerance}"


def reevaluate(runner: Runner, settings: RegistrySettings, trust_remote_code: bool = False) -> list[Reading]:
    """Return nothing if there is no champion. The alias stays where it is."""
    workspace, tracker = runner.workspace, Tracker(runner.workspace)
    registry = Registry(tracker.client, workspace, settings.name)
    if not (version := registry.champion()):
        return []
    agent, title = StoredAgent.of(registry.download(version)), f"{settings.name}/{version.version}"
    config = agent.config(workspace.root, trust_remote_code)
    with (
        Runtime(workspace, config, runner.progress) as runtime,
        tracker.run(f"champion {title}", uuid4().hex, "champion").active({"model": title}) as tracked,
    ):
        tracked.tag(source_tags(workspace, runner.progress))
        row = {
            env: runner.do(
                "validate",
                f"{title} on {env}",
                partial(_afresh, runtime, agent.snapshot, env, title),
            )
            for env in envs_of(config.stages)
        }
        before = recorded_success(version)
        readings = [
            Reading(env, now.success, before.get(env), len(now.outcomes), settings.tolerance)
            for env, now in row.items()
        ]
        tracked.log_rows({0: {f"validation/success/{reading.env}": reading.now for reading in readings}})
        tracked.deliver()
        log_traces(tracked.client, tracked.id, title, row)
        fallen = {"fallen": ", ".join(reading.env for reading in readings if reading.has_fallen) or "none"}
        tracked.tag(fallen)
        registry.tag(version, fallen | {"reevaluated_in": tracked.id})
    return readings


def _afresh(runtime: Runtime, snapshot: Snapshot, env: str, title: str) -> Evaluation:
    """The result is not taken from the store, whose keys know nothing of a changed retrieval server or library."""
    with runtime.player(snapshot.model_for(env), env) as agent:
        return runtime.measure(agent, snapshot.read_bank(), env, title, "validation")
