"""Which settings to change where a run does not fit its GPUs."""

from collections.abc import Callable, Iterator, Sequence

from ratchet.config.gpu_memory import MemoryEstimate
from ratchet.config.schema import Config

_LARGEST_VLLM_SHARE = 0.9
_SHORTER_PROMPT = 2048


def changes_that_fit(config: Config, estimate_with: Callable[[Sequence[str]], MemoryEstimate]) -> list[str] | None:
    """Return `--set` assignments, all of them needed, that make the run fit its GPUs, or None if none are enough."""
    changes: list[str] = []
    for change in _changes_mildest_first(config, estimate_with([])):
        changes.append(change)
        if estimate_with(changes).everything_fits:
            break
    else:
        return None
    for change in reversed(changes):
        if estimate_with(fewer := [other for other in changes if other != change]).everything_fits:
            changes = fewer
    return changes


def _changes_mildest_first(config: Config, estimate: MemoryEstimate) -> Iterator[str]:
    """Yield changes that save memory: first those that cost only time, then those that alter training, then GPUs."""
    model, sampler, learner = config.model, config.engines.sampler, config.engines.learner
    if model.gradient_checkpointing is False:
        yield "model.gradient_checkpointing=true"
    if sampler.kind == "torch":
        yield from (f"model.sampler_width={width}" for width in (64, 32, 16, 8) if width < model.sampler_width)
    elif fitting := [gpus for gpus in (sampler.gpus, 2, 4, 8) if estimate.vllm_share(gpus) <= _LARGEST_VLLM_SHARE]:
        yield f"engines.sampler.gpus={fitting[0]}"
        yield f"engines.sampler.gpu_memory_share={estimate.vllm_share(fitting[0])}"
    if model.microbatch_tokens > estimate.longest_row:
        yield f"model.microbatch_tokens={estimate.longest_row}"
    if learner.kind == "deepspeed":
        yield from ("engines.learner.zero=3", "engines.learner.offload=true")
    if model.precision == "float32":
        yield "model.precision=bfloat16"
    if model.lora is None:
        yield "model.lora={rank: 32, alpha: 64}"
    if config.prompt.max_prompt_tokens > _SHORTER_PROMPT:
        yield f"prompt.max_prompt_tokens={_SHORTER_PROMPT}"
        yield f"model.microbatch_tokens={min(model.microbatch_tokens, _SHORTER_PROMPT)}"
    if learner.kind == "deepspeed":
        yield from (f"engines.learner.ranks={learner.ranks * times}" for times in (2, 4, 8))
