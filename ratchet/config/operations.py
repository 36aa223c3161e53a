"""Settings for what happens around training. None of them changes a run's weights."""

from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, NonNegativeFloat, PositiveInt, Tag, model_validator

from ratchet.common.settings import Settings

Choice = bool | int | float | str | None


class CheckSettings(Settings):
    min_coverage: float | None = Field(default=None, ge=0, le=1)
    """The share of training tasks that must have a demonstration. By default 0.1 of an expert, and 0 of your file."""


class RegistrySettings(Settings):
    enabled: bool = True
    """Register each stage's agent, and set it against the champion on validation tasks."""
    name: str = Field(default="ratchet", pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,199}$")
    """Of the registered model. Runs that share it compete for one champion."""
    tolerance: float = Field(default=0.05, ge=0, le=1)
    """How far validation success on an earlier environment, or on one that is a probe, may fall."""


class PublishSettings(Settings):
    enabled: bool = True
    """Put a run's demonstrations and skill banks under DVC."""
    push: bool = False
    """And push them to DVC's default remote."""


class Range(Settings):
    """Whole numbers where the setting takes only those."""

    low: int | float
    """Of a range."""
    high: int | float
    """Of a range."""
    log: bool = False
    """Draw evenly on a logarithmic scale."""

    @model_validator(mode="after")
    def _is_not_empty(self) -> Self:
        if self.low >= self.high:
            raise ValueError("low must be below high")
        if self.log and self.low <= 0:
            raise ValueError("a log range must lie above 0")
        return self


Dimension = Annotated[
    Annotated[Range, Tag("range")] | Annotated[tuple[Choice, ...], Field(min_length=1), Tag("list")],
    Discriminator(lambda written: "list" if isinstance(written, list | tuple) else "range"),
]


class SweepSettings(Settings):
    resource_keys = ("trials", "workers")

    space: dict[str, Dimension] = Field(default_factory=dict)
    """Keys as for --set, each with a range or a list. By default, δ and the annealing length."""
    objective: Literal["weighted", "pareto"] = "weighted"
    """Maximise a weighted mean of ACC and the final success on earlier environments, or find the front of the two."""
    retention_weight: NonNegativeFloat = 1.0
    """The weight of the final success on earlier environments, where that of ACC is 1."""
    prune: bool = True
    """Stop a trial that is below the median of the complete ones after a stage. A Pareto sweep never does."""
    trials: PositiveInt = 12
    """In all, with pruned and failed ones."""
    workers: PositiveInt = 1
    """Trials at once, each in a process on this machine."""


class StudySettings(Settings):
    methods: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """Each is a name, and the settings that it lays over the rest. The first is the baseline."""
    seeds: Annotated[int, Field(ge=1, le=1000)] | Annotated[tuple[int, ...], Field(min_length=1)] = 3
    """How many, from 0, or a list."""
    workers: PositiveInt = 1
    """Runs at once, each in a process on this machine."""

    @property
    def seed_list(self) -> list[int]:
        return list(range(self.seeds) if isinstance(self.seeds, int) else dict.fromkeys(self.seeds))


class Operations(Settings):
    resource_keys = ("checks", "registry", "publish", "sweep", "study")

    checks: CheckSettings = CheckSettings()
    registry: RegistrySettings = RegistrySettings()
    publish: PublishSettings = PublishSettings()
    sweep: SweepSettings = SweepSettings()
    study: StudySettings = StudySettings()
