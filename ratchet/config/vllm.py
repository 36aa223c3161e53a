"""The vLLM sampler's settings."""

from typing import Literal, Self

from pydantic import Field, HttpUrl, JsonValue, PositiveFloat, PositiveInt, field_validator, model_validator

from ratchet.common.settings import Settings

_DECIDED_ELSEWHERE = {
    "model": "model.name",
    "dtype": "model.precision",
    "trust_remote_code": "model.trust_remote_code",
    "device_ids": "model.device",
    "enable_lora": "model.lora",
    "max_lora_rank": "model.lora.rank",
    "tensor_parallel_size": "gpus",
    "gpu_memory_utilization": "gpu_memory_share",
    "logprobs_mode": "what the learner needs",
    "weight_transfer_config": "where the learner is",
}


class VllmSettings(Settings):
    resource_keys = ("urls", "gpu_memory_share", "gpus", "width", "options", "timeout_seconds", "attempts")

    kind: Literal["vllm"] = "vllm"
    urls: tuple[HttpUrl, ...] = ()
    """Running vLLM servers to sample from, such as http://node-2:8000. With none, Ratchet starts vLLM itself."""
    gpu_memory_share: float = Field(default=0.5, gt=0, le=1)
    """Share of each GPU's memory that vLLM may use, when Ratchet starts it. Unless it is set, it is 0.85 on Ray, where
    vLLM has GPUs of its own. Beside the learner it is 0.5, or 0.4 with `overlap`, since vLLM then cannot sleep."""
    gpus: PositiveInt = 1
    """Number of GPUs for each vLLM engine that Ratchet starts, which is its tensor-parallel size."""
    width: PositiveInt | None = None
    """Maximum number of episodes that vLLM works on at the same time. By default it is `model.sampler_width`, or with
    `engines.prefer_vllm` all the episodes of a step, if those are more."""
    options: dict[str, JsonValue] = Field(default_factory=dict)
    """Extra arguments for a vLLM engine that Ratchet starts, such as {enforce_eager: true}."""
    timeout_seconds: PositiveFloat = 600
    """Seconds to wait for a vLLM server to answer one request."""
    attempts: PositiveInt = 5
    """Number of times that a request to a vLLM server is tried. The pause between tries starts at 1 s and doubles."""

    @field_validator("urls")
    @classmethod
    def _are_distinct_and_hold_no_secret(cls, urls: tuple[HttpUrl, ...]) -> tuple[HttpUrl, ...]:
        if any(url.username or url.password for url in urls):
            raise ValueError("they would be stored with the results, so pass a key through VLLM_API_KEY")
        if len(set(urls)) < len(urls):
            raise ValueError("a server is listed twice")
        return urls

    @model_validator(mode="after")
    def _options_take_effect(self) -> Self:
        if self.urls and self.options:
            raise ValueError("options are for an engine that Ratchet starts: with urls, give them to `vllm serve`")
        if taken := sorted(self.options.keys() & _DECIDED_ELSEWHERE):
            raise ValueError(f"options cannot hold {taken[0]}, which follows from {_DECIDED_ELSEWHERE[taken[0]]}")
        return self
