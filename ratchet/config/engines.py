"""Which engines sample and learn, and where they run."""

import re
import subprocess
from functools import cache
from importlib.util import find_spec
from shutil import which
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from ratchet.common.settings import Settings
from ratchet.config.model import ModelSettings
from ratchet.config.vllm import VllmSettings

ZERO_GATHERED_WEIGHTS = 100_000_000
_FIRST_CAPABILITY_WITH_BFLOAT16 = 8
_VLLM_SHARE_OF_OWN_GPU, _VLLM_SHARE_WHILE_TRAINING = 0.85, 0.4


class TorchSettings(Settings):
    kind: Literal["torch"] = "torch"


class DeepSpeedSettings(Settings):
    resource_keys = ("offload",)

    kind: Literal["deepspeed"] = "deepspeed"
    ranks: PositiveInt = 2
    """Number of data-parallel learner processes. Each takes a GPU, unless `model.device` is `cpu`."""
    zero: Literal[2, 3] = 2
    """The ZeRO stage: 2 shards the optimiser state and the gradients, and 3 also shards the weights."""
    offload: bool = False
    """Keep the optimiser state in CPU memory, to save GPU memory."""


class RaySettings(Settings):
    address: str = Field(default="local", min_length=1)
    """The Ray cluster to use: `local` starts one here, `auto` joins this machine's cluster, or give HOST:PORT."""
    samplers: PositiveInt = 1
    """Number of sampler actors. The `model.sampler_width` concurrent episodes are divided among them."""
    restarts: int = Field(default=3, ge=0)
    """How many times a stage may replace lost workers and resume from the same checkpoint before it fails."""
    start_seconds: PositiveFloat = 1800
    """Seconds to wait for the cluster to grant the GPUs and CPUs that the engines need."""


class EngineSettings(Settings):
    resource_keys = ("prefer_vllm", "ray", "sync_tolerance")

    sampler: Annotated[TorchSettings | VllmSettings, Field(discriminator="kind")] = TorchSettings()
    """The inference engine that generates the policy's replies in rollouts and evaluations."""
    prefer_vllm: bool = False
    """Unless `sampler` names a kind, use vLLM if it is installed and the model is meant for a GPU in bfloat16."""
    learner: Annotated[TorchSettings | DeepSpeedSettings, Field(discriminator="kind")] = TorchSettings()
    """The training engine that updates the weights. `deepspeed` needs `engines.ray`."""
    ray: RaySettings | None = None
    """Run the learner, the samplers and the environment workers as Ray actors. With null, Ray is not used."""
    overlap: bool = False
    """Run the next step's rollouts during the current update. They then use weights that are one step old."""
    importance_cap: float = Field(default=2.0, ge=1)
    """Cap on a token's importance weight, which is its probability under the learner over that under the sampler."""
    sync_tolerance: PositiveFloat | None = None
    """The largest mean difference in log-probability allowed between a sampler and the learner after a weight sync. A
    larger one stops the run. The default is 0.001, or 0.1 in bfloat16."""

    @model_validator(mode="before")
    @classmethod
    def _vllm_share_suits_the_placement(cls, written: Any) -> Any:
        sampler = written.get("sampler") if isinstance(written, dict) else None
        if not (isinstance(sampler, dict) and sampler.get("kind") == "vllm"):
            return written
        if written.get("ray") is not None:
            return written | {"sampler": {"gpu_memory_share": _VLLM_SHARE_OF_OWN_GPU} | sampler}
        if written.get("overlap"):
            return written | {"sampler": {"gpu_memory_share": _VLLM_SHARE_WHILE_TRAINING} | sampler}
        return written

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


def with_preferred_sampler(layer: dict[str, Any], model: ModelSettings) -> dict[str, Any]:
    """Write the choice of `prefer_vllm` into the settings, so that a run's record and keys have the sampler's kind."""
    engines = layer.get("engines")
    if not (isinstance(engines, dict) and engines.get("prefer_vllm") is True):
        return layer
    sampler = engines.get("sampler", {})
    on_gpu = model.device.startswith("cuda") or (model.device == "auto" and which("nvidia-smi"))
    suits = on_gpu and model.precision != "float32" and find_spec("vllm") and not _has_gpu_without_bfloat16()
    # Only vLLM has settings of its own, so whoever gives one has asked for it.
    if isinstance(sampler, dict) and (sampler or suits):
        return layer | {"engines": engines | {"sampler": {"kind": "vllm"} | sampler}}
    return layer


def _has_gpu_without_bfloat16() -> bool:
    """A T4 or a V100 would run vLLM in float32, in which it cannot apply an adapter. A cluster's head may have none."""
    program = which("nvidia-smi")
    return bool(program) and any(major < _FIRST_CAPABILITY_WITH_BFLOAT16 for major in _capabilities(program))


@cache
def _capabilities(program: str) -> list[int]:
    """The driver is asked, since torch takes seconds to import."""
    query = [program, "--query-gpu=compute_cap", "--format=csv,noheader"]
    listing = subprocess.run(query, capture_output=True, text=True, check=False).stdout
    return [int(major) for major in re.findall(r"^(\d+)\.\d+$", listing, re.MULTILINE)]
