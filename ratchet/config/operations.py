"""Settings for what happens around training. None of them changes a run's weights."""

from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, NonNegativeFloat, NonNegativeInt, PositiveInt, Tag, model_validator

from ratchet.common.settings import Settings

Choice = bool | int | float | str | None


MOST_SEEDS, DETECT_POINTS = 1000, 5.0


class CheckSettings(Settings):
    min_coverage: float | None = Field(default=None, ge=0, le=1)
    """Share of training tasks that must have a demonstration. By default 0.1 if an expert records them, else 0."""


class RegistrySettings(Settings):
    enabled: bool = True
    """Register each stage's agent in MLflow's model registry, and compare it with the champion on validation."""
    name: str = Field(default="ratchet", pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,199}$")
    """Name of the registered model. Runs that use the same name compete for one champion."""
    tolerance: float = Field(default=0.05, ge=0, le=1)
    """How far success on an earlier or a probe environment may lie below the best champion's (0 to 1). A larger fall
    refuses promotion if it also exceeds noise."""
    replays: NonNegativeInt = 3
    """Most times that the validation tasks are played again with fresh seeds, while a fall past the tolerance could
    still be noise."""


class PublishSettings(Settings):
    enabled: bool = True
    """Track a run's demonstrations and skill banks with DVC."""
    push: bool = False
    """Push them to DVC's default remote, with every other file whose hash the run records."""


class Range(Settings):
    """An interval for a sweep to draw from. It gives whole numbers if the setting takes only those."""

    low: int | float
    """Lower end of the range that the setting is drawn from."""
    high: int | float
    """Upper end of the range that the setting is drawn from."""
    log: bool = False
    """Draw the setting uniformly on a logarithmic scale."""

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
    """The settings to search, named as for `--set`, each with a range or a list of values. By default the sweep
    searches TSRL's trigger threshold δ and its annealing length."""
    objective: Literal["weighted", "pareto"] = "weighted"
    """`weighted` maximises a mean of ACC and final success on earlier environments. `pareto` finds their front."""
    retention_weight: NonNegativeFloat = 1.0
    """Weight in the objective of the final success on earlier environments. ACC has the weight 1."""
    prune: bool = True
    """Stop a trial that is below the median of completed trials after a stage. Pareto sweeps are never pruned."""
    trials: PositiveInt = 12
    """Total number of trials, counting pruned and failed ones."""
    workers: PositiveInt = 1
    """Number of trials that run at the same time, each in its own process on this machine."""


class StudySettings(Settings):
    methods: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """The methods to compare: each has a name and the settings that it overrides. The first is the baseline."""
    seeds: Annotated[int, Field(ge=1, le=MOST_SEEDS)] | Annotated[tuple[int, ...], Field(min_length=1)] = 3
    """The seeds to run each method with: a list, or a number N for the seeds 0 to N − 1."""
    workers: PositiveInt = 1
    """Number of runs that train at the same time, each in its own process on this machine."""
    detect: Annotated[float, Field(gt=0, le=100)] = DETECT_POINTS
    """The size of difference, in percentage points, for which the comparison says how many seeds would be needed."""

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
