"""A trained agent outside its run's graph: in a run's folder, in the registry, or exported."""

from dataclasses import dataclass
from itertools import dropwhile
from pathlib import Path
from statistics import fmean
from typing import Annotated, Self

from pydantic import BaseModel, model_validator

from ratchet.common.errors import RatchetError, suggestion
from ratchet.config.layers import Layer
from ratchet.config.loading import resolve
from ratchet.config.migrations import upgraded
from ratchet.config.schema import BASE, Config, env_probes_of
from ratchet.config.secret_settings import without_stored_credentials
from ratchet.probes.readings import Measure, read_readings
from ratchet.results.branching import CONDITIONS, without_trust
from ratchet.results.outcomes import EPISODES, read_outcomes
from ratchet.results.run_folder import AGENT_FILE, MODEL, read_record
from ratchet.storage.files import read_model, up_to
from ratchet.storage.versions import VERSIONS
from ratchet.tasks.agents.snapshot import Snapshot

_PLAYED_WITH = (*CONDITIONS, "model")


def recorded_envs(stage: Layer) -> list[str]:
    """Give the environments of a stage as a record has it, which is one name or a list."""
    return [stage["env"]] if isinstance(stage["env"], str) else list(stage["env"])


class EnvScore(BaseModel):
    success: float
    episodes: int
    origin: str
    data: str
    """The hash of the environment's files."""


class ProbeScore(BaseModel):
    measure: Measure
    items: int
    base: float
    value: float


class AgentRecord(BaseModel):
    version: Annotated[int, up_to(VERSIONS[AGENT_FILE])] = VERSIONS[AGENT_FILE]
    settings: Layer
    """The settings of its run, with only the stages that it has been through."""
    scores: dict[str, EnvScore] = {}
    """Its success in each environment, as its run measured it."""
    probes: dict[str, ProbeScore] = {}
    """The probes of general ability that its run measured, by name."""

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        lacking = [key for key in (*_PLAYED_WITH, "stages", "probes") if self.settings.get(key) is None]
        if lacking := lacking or [f"envs.{env}" for env in self.scores if env not in self.settings["envs"]]:
            raise ValueError(f"its settings lack {lacking[0]}")
        return self


@dataclass(frozen=True)
class StoredAgent:
    snapshot: Snapshot
    record: AgentRecord

    @classmethod
    def of(cls, folder: Path) -> Self:
        """Read a registered version or DVC's output, which has a stage's whole result, or else an export."""
        record = read_model(folder / AGENT_FILE, AgentRecord)
        snapshot = Snapshot.of(folder) if (folder / MODEL).is_dir() else Snapshot.of_export(folder)
        return cls(snapshot, record)

    @classmethod
    def of_run(cls, run: Path, row: str | None = None) -> Self:
        """Read the agent of a row of the run. By default, that is the last stage that has been evaluated."""
        record = read_record(run)
        if nested := sorted(file.parent for pattern in ("*", "trials/*") for file in run.glob(f"{pattern}/run.json")):
            example = next((one for one in nested if one.name.startswith(row or "")), nested[0]).relative_to(run.parent)
            raise RatchetError(f"{run.name!r} holds several runs. Name one, such as {example}.")
        stages = record["settings"]["stages"]
        rows = [BASE, *(stage["name"] for stage in stages)]
        done = [name for name in rows if (run / name / MODEL).is_dir() and (run / name / EPISODES).is_file()]
        if row is None and done[-1:] in ([], [BASE]):
            raise RatchetError(f"{run.name!r} has no finished stage.")
        if (row := row or done[-1]) not in done:
            raise RatchetError(f"The run {run.name!r} has no agent {row!r}. It has: {', '.join(done) or 'none'}.")
        inputs = record["identity"]["inputs"]
        scores = {
            env: EnvScore(success=fmean(one.success for one in outcomes), episodes=len(outcomes), **inputs[env])
            for env, outcomes in read_outcomes(run / row).items()
        }
        settings = without_stored_credentials(record["settings"]) | {"stages": stages[: rows.index(row)]}
        base = read_readings(run / BASE)
        probes = {
            name: ProbeScore(measure=now.measure, items=len(now.items), base=base[name].value, value=now.value)
            for name, now in read_readings(run / row).items()
            if name in base
        }
        return cls(Snapshot.of(run / row), AgentRecord(settings=settings, scores=scores, probes=probes))

    @property
    def envs(self) -> list[str]:
        """The environments that it was measured on, or else trained on. A base that was not measured lists its own."""
        return list(self.record.scores or self.trained_envs or self.env_probes)

    @property
    def trained_envs(self) -> list[str]:
        return list(dict.fromkeys(env for stage in self.record.settings["stages"] for env in recorded_envs(stage)))

    @property
    def env_probes(self) -> list[str]:
        return env_probes_of(self.record.settings["probes"])

    def require_env(self, env: str) -> None:
        if env not in (known := self.envs):
            listed = ", ".join(known)
            raise RatchetError(f"This agent has no environment {env!r}.{suggestion(env, known)} It has: {listed}.")

    def only_for(self, env: str) -> Self:
        """Give the agent of one model that plays `env`, with only the stages and the scores that are that model's."""
        self.require_env(env)
        if not (routes := self.snapshot.routes):
            return self
        stage, settings = routes.stage_for(env), self.record.settings
        later = list(dropwhile(lambda one: one["name"] != stage, settings["stages"]))[1:]
        stages = [one for one in settings["stages"] if one not in later]
        scores = {name: score for name, score in self.record.scores.items() if routes.stage_for(name) == stage}
        probes = [probe for probe in self.env_probes if probe in scores]
        record = AgentRecord(
            settings=settings | {"stages": stages, "probes": probes},
            scores=scores,
            probes=self.record.probes if stage == routes.newest else {},
        )
        return type(self)(Snapshot(self.snapshot.model_for(env), self.snapshot.bank), record)

    def playing_settings(self) -> Layer:
        """Give its settings without the files that only its training read, which may be gone by now.

        Whoever stored it chose its settings, so they grant no trust and name no engine.
        """
        settings = without_trust(upgraded({key: self.record.settings[key] for key in _PLAYED_WITH}))
        envs = {name: own | {"demonstrations": None} for name, own in settings["envs"].items()}
        model = settings["model"]
        # Its GPU may not be here.
        device = "cpu" if model.get("device") == "cpu" else "auto"
        # Its tokenizer was saved with the template that it was trained with.
        return settings | {"envs": envs, "model": model | {"device": device, "chat_template": None}}

    def config(self, root: Path, trust_remote_code: bool = False) -> Config:
        """Make the configuration that evaluates it on the environments of its stages."""
        stages = [{"env": stage["env"], "name": stage["name"]} for stage in self.record.settings["stages"]]
        settings = self.playing_settings()
        model = settings["model"] | {"trust_remote_code": trust_remote_code}
        return resolve(settings | {"stages": stages, "model": model, "probes": self.env_probes}, root)
