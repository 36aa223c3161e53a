"""The configuration of a run, once its stages have inherited from it."""

from collections.abc import Collection, Iterable
from typing import Self

from pydantic import Field, SerializeAsAny, field_validator, model_validator

from ratchet.common.settings import Settings
from ratchet.common.text import for_terminal
from ratchet.config.engines import EngineSettings
from ratchet.config.model import POCKET, ModelSettings, is_pocket
from ratchet.config.operations import Operations
from ratchet.envs.base import EnvSettings
from ratchet.methods.settings import MethodSettings
from ratchet.probes.base import ProbeSettings
from ratchet.probes.settings import ProbeEntry
from ratchet.probes.text import OwnTextProbeSettings
from ratchet.prompts.settings import PromptSettings
from ratchet.training.settings import EvaluationSettings, TrainSettings

BASE = "base"
"""The name of the retention matrix's first row."""


class OnEnvs(Settings):
    env: str | tuple[str, ...]
    """The environment that the stage trains on. With a list, every update mixes them."""

    @property
    def envs(self) -> tuple[str, ...]:
        return (self.env,) if isinstance(self.env, str) else self.env


class StageSettings(OnEnvs):
    """A stage, with the run's `method` and `train` already laid under its own."""

    name: str
    method: MethodSettings
    train: TrainSettings

    @field_validator("name")
    @classmethod
    def _is_a_free_folder_name(cls, name: str) -> str:
        if name.lower() in (BASE, "run.json", "metrics.json", "report.html", "data-docs"):
            raise ValueError(f"{name!r} is taken by the run itself")
        return folder_name(name)

    @model_validator(mode="after")
    def _can_learn(self) -> Self:
        method, train = self.method, self.train
        if not self.envs or len(set(self.envs)) < len(self.envs):
            raise ValueError("env must name one environment, or list several once each")
        if train.group_size == 1 and (method.needs.rival_episodes or method.supervision.is_empty):
            raise ValueError(f"it would learn nothing: {method.backbone.kind} needs a train.group_size of 2 or more")
        if problem := next(filter(None, (kind.training_conflict(train) for kind in method.kinds)), None):
            raise ValueError(problem)
        return self

    @property
    def demonstrated(self) -> tuple[str, ...]:
        return self.envs if self.method.needs.demonstrations else ()


def envs_of(stages: Iterable[StageSettings]) -> list[str]:
    return list(dict.fromkeys(env for stage in stages for env in stage.envs))


def env_probes_of(probes: Iterable[object]) -> list[str]:
    """The probes that are environments. Each adds a column to the retention matrix."""
    return [probe for probe in probes if isinstance(probe, str)]


def folder_name(name: str) -> str:
    is_plain = for_terminal(name) == name and not any(character in "/\\\t\n" for character in name)
    if not (is_plain and name.strip()) or name.startswith(".") or len(name.encode()) > 200:
        raise ValueError(
            f"{name!r} cannot name a folder: use up to 200 bytes, with no slash, control character or leading dot"
        )
    return name


class Config(Operations):
    seed: int = 0
    model: ModelSettings = ModelSettings()
    engines: EngineSettings = EngineSettings()
    prompt: PromptSettings = PromptSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    envs: dict[str, SerializeAsAny[EnvSettings]]
    stages: tuple[StageSettings, ...] = Field(min_length=1)
    probes: tuple[ProbeEntry, ...] = ()

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        names = [stage.name.lower() for stage in self.stages]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two stages are called {repeated[0]!r}; give one a `name` of its own")
        titles = [probe.title for probe in self.ability_probes]
        if repeated := [title for title in titles if titles.count(title) > 1]:
            raise ValueError(f"two probes are called {repeated[0]!r}; give one a `name` of its own")
        if self.model.name == POCKET and not self.base_envs:
            raise ValueError("model.pocket.episodes leaves the base nothing to imitate")
        if self.engines.learner.kind == "deepspeed" and any(stage.train.optimiser == "muon" for stage in self.stages):
            raise ValueError("Muon needs whole matrices, which DeepSpeed cuts up, so train.optimiser must be adamw")
        whole = [kind.kind for stage in self.stages for kind in stage.method.kinds if kind.needs().row_gradients]
        if self.engines.learner.kind == "deepspeed" and whole:
            raise ValueError(
                f"{whole[0]} needs each row's whole gradient, which DeepSpeed cuts up, so engines.learner.kind must "
                "be torch"
            )
        if self.engines.ray and self.model.device not in ("auto", "cpu", "cuda"):
            raise ValueError(
                f"Ray hands out the GPUs, so model.device must be auto, cpu or cuda, not {self.model.device}"
            )
        return self

    @property
    def sampler_width(self) -> int:
        """The most episodes that are sampled at once. vLLM queues what does not fit, so it can take a whole step."""
        sampler, usual = self.engines.sampler, self.model.sampler_width
        if sampler.kind == "torch":
            return usual
        steps = [stage.train.tasks * stage.train.group_size for stage in self.stages if self.engines.prefer_vllm]
        return sampler.width or max([usual, *steps])

    @property
    def env_probes(self) -> list[str]:
        return env_probes_of(self.probes)

    @property
    def untrained_envs(self) -> list[str]:
        return [env for env in self.env_probes if env not in envs_of(self.stages)]

    @property
    def ability_probes(self) -> list[ProbeSettings]:
        """A pretrained model is always probed on its own text. Listing that probe only changes its settings."""
        listed: list[ProbeSettings] = [probe for probe in self.probes if not isinstance(probe, str)]
        if is_pocket(self.model.name) or any(isinstance(probe, OwnTextProbeSettings) for probe in listed):
            return [probe for probe in listed if not isinstance(probe, OwnTextProbeSettings) or probe.samples]
        return [OwnTextProbeSettings(), *listed]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*envs_of(self.stages), *self.env_probes]))

    @property
    def trained_columns(self) -> list[list[int]]:
        """For each stage, the columns of the retention matrix that it trains."""
        return [[self.columns.index(env) for env in stage.envs] for stage in self.stages]

    @property
    def base_envs(self) -> list[str]:
        episodes = self.model.pocket.episodes if self.model.name == POCKET else {}
        return sorted(name for name, count in episodes.items() if count)

    def played_again(self, stage: StageSettings) -> list[str]:
        """The environments of earlier stages that this stage's retention may play."""
        needs = stage.method.needs
        earlier = envs_of(self._before(stage)) if needs.replays or needs.watch else []
        return [env for env in earlier if env not in (*stage.envs, *needs.unplayable)]

    def demonstrated_for(self, stage: StageSettings) -> list[str]:
        """A replay imitates demonstrations only where an earlier stage did."""
        known = {env for earlier in self._before(stage) for env in earlier.demonstrated}
        replayed = self.played_again(stage) if stage.method.needs.replays else []
        return [*stage.demonstrated, *(env for env in replayed if env in known)]

    def last_trained(self, env: str, before: StageSettings) -> StageSettings:
        return next(stage for stage in reversed(self._before(before)) if env in stage.envs)

    def _before(self, stage: StageSettings) -> tuple[StageSettings, ...]:
        return self.stages[: [one.name for one in self.stages].index(stage.name)]

    def demonstrated(self, without_rows: Collection[str] = ()) -> list[str]:
        """The environments whose demonstrations the base or a stage trains on."""
        trained = [stage for stage in self.stages if stage.name not in without_rows]
        by_stages = [env for stage in trained for env in self.demonstrated_for(stage)]
        return list(dict.fromkeys([*by_stages, *([] if BASE in without_rows else self.base_envs)]))

    @property
    def used_envs(self) -> list[str]:
        return list(dict.fromkeys([*self.columns, *self.base_envs]))
