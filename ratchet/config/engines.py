"""Which engines sample and learn, and where they run."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from ratchet.common.settings import Settings
from ratchet.config.vllm import VllmSettings

ZERO_GATHERED_WEIGHTS = 100_000_000


class TorchSettings(Settings):
    kind: Literal["torch"] = "torch"


class DeepSpeedSettings(Settings):
    resource_keys = ("offload",)

    kind: Literal["deepspeed"] = "deepspeed"
    ranks: PositiveInt = 2
    """Each takes a GPU, unless model.device is cpu."""
    zero: Literal[2, 3] = 2
    """2 shards the optimiser and the gradients. 3 shards the weights too."""
    offload: bool = False
    """Keep the optimiser's state in the host's memory."""


class RaySettings(Settings):
    address: str = Field(default="local", min_length=1)
    """`local` starts Ray on this machine, `auto` joins the cluster that this machine is part of; or HOST:PORT."""
    samplers: PositiveInt = 1
    """Actors that share `model.sampler_width`."""
    restarts: int = Field(default=3, ge=0)
    """How often a stage replaces lost workers without getting any further, before it stops."""
    start_seconds: PositiveFloat = 1800
    """How long to wait for the cluster to grant the GPUs."""


class EngineSettings(Settings):
    resource_keys = ("ray", "sync_tolerance")

    sampler: Annotated[TorchSettings | VllmSettings, Field(discriminator="kind")] = TorchSettings()
    """What plays the episodes."""
    learner: Annotated[TorchSettings | DeepSpeedSettings, Field(discriminator="kind")] = TorchSettings()
    """What updates the weights. `deepspeed` needs `ray`."""
    ray: RaySettings | None = None
    """With this, the learner's ranks, the samplers and the environment workers are Ray actors."""
    overlap: bool = False
    """Play the next step's episodes during the update, with weights that are then one step old."""
    importance_cap: float = Field(default=2.0, ge=1)
    """The most that a token weighs where the sampler made it less likely than the learner does."""
    sync_tolerance: PositiveFloat | None = None
    """The mean gap in log-probability that a sampler may show after a sync. By default 0.001, or 0.1 in bfloat16."""

    @model_validator(mode="after")
    def _can_run(self) -> Self:
        if self.learner.kind == "deepspeed" and self.ray is None:
            raise ValueError("DeepSpeed's ranks are run by Ray: set engines.ray, such as to {address: local}")
        if self.overlap and not self.samples_from_a_copy:
            raise ValueError("overlap needs a sampler with weights of its own: use vllm, or set engines.ray")
        return self

    @property
    def samples_from_a_copy(self) -> bool:
        return self.ray is not None or self.sampler.kind != "torch"
