"""How much memory each GPU of a run needs, from the settings and the model's shape. All sizes are in bytes."""

import math
from dataclasses import dataclass

from ratchet.config.engines import ZERO_GATHERED_WEIGHTS, DeepSpeedSettings
from ratchet.config.schema import Config
from ratchet.config.vllm import VllmSettings

GB = 1 << 30
_FLOAT32 = 4
# For CUDA's context and kernels, and for the gaps that its allocator leaves.
CUDA_ITSELF = 3 * GB // 2
# The logits, their tempered copy, the log-softmax, and two tensors of the backward pass.
_LOGIT_COPIES = 5
# Attention reads a shared prefix once for each row. A micro-batch of the papers' prompts has about this many keys.
_KEYS_PER_TOKEN = 3
_ZERO_BUCKETS = 2 * 50_000_000 * _FLOAT32
Parts = dict[str, float]


@dataclass(frozen=True)
class Shape:
    """A model's dimensions. Its sizes count parameters or tensor elements, and not bytes."""

    trained: int
    frozen: int
    largest_weight: int
    layers: int
    width: int
    inner_width: int
    query_width: int
    key_width: int
    context: int
    chunk_logits: int
    vocabulary: int


@dataclass(frozen=True)
class Gpu:
    """The memory that one GPU needs: `held` is always in use, and only one of `phases` is in use at a time."""

    title: str
    held: Parts
    phases: tuple[Parts, ...] = ()
    share: float = 1.0
    """The share of the GPU's memory that these parts must fit in."""

    @property
    def at_peak(self) -> Parts:
        return self.held | max(self.phases, key=lambda parts: sum(parts.values()), default={})

    @property
    def peak(self) -> float:
        return sum(self.at_peak.values())


class MemoryEstimate:
    """Estimates the peak memory of each GPU, for the longest prompts that the settings allow."""

    def __init__(self, config: Config, shape: Shape, bfloat16: bool, gpu_size: float) -> None:
        self._config, self._model, self._shape, self.gpu_size = config, config.model, shape, gpu_size
        self._dtype_bytes = 2 if bfloat16 else _FLOAT32
        learner = config.engines.learner
        self._zero = learner if isinstance(learner, DeepSpeedSettings) else None
        reply = max(env.max_reply_tokens or config.prompt.max_reply_tokens for env in config.envs.values())
        self.longest_row = min(config.prompt.max_prompt_tokens + reply, shape.context)

    def fits(self, gpu: Gpu) -> bool:
        return gpu.peak <= gpu.share * self.gpu_size

    @property
    def everything_fits(self) -> bool:
        return all(map(self.fits, self.gpus()))

    @property
    def gpu_count(self) -> int:
        engines = self._config.engines
        of_sampler = 1 if engines.sampler.kind == "torch" else 0 if engines.sampler.urls else engines.sampler.gpus
        if engines.ray is None:
            return max(of_sampler, 1)
        return (self._zero.ranks if self._zero else 1) + engines.ray.samplers * of_sampler

    def gpus(self) -> list[Gpu]:
        sampler, on_ray = self._config.engines.sampler, self._config.engines.ray is not None
        held, update = self.learner_state() | {"CUDA itself": CUDA_ITSELF}, self.update()
        learner = Gpu("each learner rank" if self._zero else "the learner", held, (update,))
        if isinstance(sampler, VllmSettings):
            if sampler.urls:
                return [learner]
            if not on_ray:
                share: Parts = {"vLLM's share": sampler.gpu_memory_share * self.gpu_size}
                sleeps = not self._config.engines.overlap and sampler.options.get("enable_sleep_mode", True)
                phases = (share, update | {"vLLM, asleep": CUDA_ITSELF}) if sleeps else (update | share,)
                learner = Gpu("the learner beside vLLM", held, phases)
            return [learner, Gpu("vLLM within its share", self.vllm(sampler.gpus), share=sampler.gpu_memory_share)]
        if on_ray:
            return [learner, Gpu("each sampler", self._sampler_copy() | self.rollout())]
        return [Gpu("the learner and the sampler", held, (update, self.rollout()))]

    def learner_state(self) -> Parts:
        trained, frozen = _FLOAT32 * self._shape.trained, self._dtype_bytes * self._shape.frozen
        whole: dict[str, float] = {"trained weights": trained, "frozen weights": frozen}
        # The reference waits in the host's memory until a loss needs it.
        if any(getattr(kind, "kl", 0) for stage in self._config.stages for kind in stage.method.kinds):
            whole["KL reference"] = trained
        if any(stage.method.needs.row_gradients for stage in self._config.stages):
            whole["Fisher information and starting weights"] = 2 * trained
        if not self._zero:
            return whole | {"AdamW": 2 * trained}
        ranks = self._zero.ranks
        if self._zero.zero == 3:
            whole = {name: size / ranks for name, size in whole.items()}
        # ZeRO steps a copy of its shard of the weights, and keeps its shard of the gradients between steps.
        shards = {"AdamW": 3 * trained / ranks, "gradients": trained / ranks}
        return whole | ({} if self._zero.offload else shards)

    def update(self) -> Parts:
        shape, tokens = self._shape, max(self._model.microbatch_tokens, self.longest_row)
        recomputes = self._model.gradient_checkpointing is not False
        residual = self._dtype_bytes if shape.frozen else _FLOAT32
        # Gradient checkpointing keeps each layer's input, and one layer's activations with their gradients.
        kept = shape.layers * shape.width * residual + 2 * self.layer_bytes() if recomputes else None
        parts: Parts = {
            "activations": tokens * (kept or shape.layers * self.layer_bytes()),
            "logits": _LOGIT_COPIES * _FLOAT32 * min(shape.chunk_logits, tokens * shape.vocabulary),
        }
        if self._dtype_bytes < _FLOAT32 and not recomputes:
            parts["bfloat16 copies of weights"] = self._dtype_bytes * shape.trained
        if not shape.frozen:
            # A chunk of the anchor's logits has the head in the computing type, and its gradient in both.
            parts["the head's copies"] = (2 * self._dtype_bytes + _FLOAT32) * shape.vocabulary * shape.width
        if not self._zero:
            return parts | {"gradients": _FLOAT32 * shape.trained}
        # One weight's whole gradient waits to be reduced, and ZeRO-3 gathers the weight as well.
        gathered = shape.largest_weight + ZERO_GATHERED_WEIGHTS if self._zero.zero == 3 else 0
        return parts | {"ZeRO's buffers": _ZERO_BUCKETS + _FLOAT32 * (shape.largest_weight + gathered)}

    def layer_bytes(self) -> int:
        """Return the activation bytes that one layer keeps per token: for two norms, attention and a gated MLP."""
        shape = self._shape
        attention = 3 * shape.query_width + 2 * _KEYS_PER_TOKEN * shape.key_width
        return 4 * _FLOAT32 * shape.width + self._dtype_bytes * (5 * shape.width + attention + 4 * shape.inner_width)

    def rollout(self) -> Parts:
        """Estimate the torch sampler's memory. Its cache grows by a quarter at a time, and is freed for updates."""
        shape, slots = self._shape, self._model.sampler_width
        # A sampler on Ray holds its weights in the type that it computes in already.
        has_copy = self._model.lora or (self._dtype_bytes < _FLOAT32 and not self._config.engines.ray)
        return {
            "weights for decoding": self._dtype_bytes * (shape.trained + shape.frozen) if has_copy else 0,
            "KV cache": slots * (self.longest_row * 5 // 4 + 32) * self._cached_token_bytes(),
            "activations": max(self._model.microbatch_tokens, self.longest_row) * self.layer_bytes(),
            "logits": _LOGIT_COPIES * _FLOAT32 * slots * shape.vocabulary,
        }

    def vllm(self, gpus: int) -> Parts:
        """Estimate the least memory that vLLM needs on each GPU. It fills the rest of its share with KV cache."""
        least = self._sampler_copy() | {"KV cache of one row": self.longest_row * self._cached_token_bytes()}
        return {name: size / gpus for name, size in least.items()} | {"CUDA itself": CUDA_ITSELF}

    def vllm_share(self, gpus: int) -> float:
        """Return a `gpu_memory_share` that gives vLLM 20% more than its minimum, rounded up to a multiple of 0.05."""
        return math.ceil(20 * 1.2 * sum(self.vllm(gpus).values()) / self.gpu_size) / 20

    def _sampler_copy(self) -> Parts:
        return {"weights": self._dtype_bytes * (self._shape.trained + self._shape.frozen), "CUDA itself": CUDA_ITSELF}

    def _cached_token_bytes(self) -> int:
        return 2 * self._shape.layers * self._shape.key_width * self._dtype_bytes
