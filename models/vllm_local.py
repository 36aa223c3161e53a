"""A vLLM engine that Ratchet starts. It runs in a child process, so closing it gives all its GPU memory back."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any, get_args

import torch

from ratchet.config.model import ModelSettings
from ratchet.config.vllm import VllmSettings
from ratchet.errors import OutageError, RatchetError
from ratchet.models.policy import uses_bfloat16
from ratchet.models.vllm_engine import Call, Continuation


class LocalEngine:
    def __init__(self, base: Path | str, lora_rank: int | None, model: ModelSettings, settings: VllmSettings) -> None:
        # A fork would copy the locks that this process's other threads hold.
        os.environ.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "spawn")
        try:
            from vllm import LLM
        except ImportError as error:
            raise RatchetError(f"The vllm sampler needs `pip install 'ratchet-rl[vllm]'` ({error}).") from error
        arguments = engine_arguments(model, settings) | (_room_for_adapters(lora_rank) if lora_rank else {})
        try:
            self._llm = LLM(str(base), **arguments)
        except Exception as error:
            raise RatchetError(
                f"vLLM did not start on {base}: {_in_one_line(error)} "
                "If it lacks memory, change engines.sampler.gpu_memory_share or gpus."
            ) from error
        self._adapter: Any = None
        self._adapter_ids = count(1)

    def generate(self, calls: Sequence[Call]) -> list[Continuation]:
        from vllm import SamplingParams

        with _explained():
            outputs = self._llm.generate(
                [{"prompt_token_ids": list(call.prompt)} for call in calls],
                [SamplingParams(**call.parameters, detokenize=False) for call in calls],
                lora_request=self._adapter,
                use_tqdm=False,
            )
        return [
            [(token, top[token].logprob) for token, top in zip(reply.token_ids, reply.logprobs, strict=True)]
            for reply in (output.outputs[0] for output in outputs)
        ]

    def load_model(self, source: Path | str) -> None:
        with _explained():
            self._drop_adapter()
            self._llm.collective_rpc("reload_weights", kwargs={"weights_path": str(source)})
            self._drop_cache()

    def load_adapter(self, folder: Path) -> None:
        from vllm.lora.request import LoRARequest

        # Under an id that it has seen, vLLM keeps the old adapter.
        number = next(self._adapter_ids)
        with _explained():
            self._drop_adapter()
            self._adapter = LoRARequest(f"ratchet-{number}", number, str(folder))
            self._llm.llm_engine.add_lora(self._adapter)
            self._drop_cache()

    def close(self) -> None:
        self._llm.llm_engine.engine_core.shutdown()

    def _drop_adapter(self) -> None:
        if self._adapter:
            self._llm.llm_engine.remove_lora(self._adapter.lora_int_id)
            self._adapter = None

    def _drop_cache(self) -> None:
        if not self._llm.reset_prefix_cache(reset_running_requests=True):
            raise OutageError("vLLM kept the prefix cache of the old weights.")


def engine_arguments(model: ModelSettings, settings: VllmSettings) -> dict[str, Any]:
    first_gpu = None if model.device == "auto" else torch.device(model.device).index
    return {
        "dtype": "bfloat16" if uses_bfloat16(model) else "float32",
        # Of the tempered and masked distribution, which is the learner's.
        "logprobs_mode": "processed_logprobs",
        "generation_config": "vllm",
        "skip_tokenizer_init": True,
        "enable_prefix_caching": True,
        "max_num_seqs": model.sampler_width,
        # The longest that fits. Otherwise vLLM refuses to start without room for the model's whole context.
        "max_model_len": -1,
        "gpu_memory_utilization": settings.gpu_memory_share,
        "tensor_parallel_size": settings.gpus,
        # Inside a Ray actor, it would ask Ray for GPUs a second time.
        **({"distributed_executor_backend": "mp"} if settings.gpus > 1 else {}),
        **({"device_ids": list(range(first_gpu, first_gpu + settings.gpus))} if first_gpu else {}),
        **settings.options,
    }


def _room_for_adapters(rank: int) -> dict[str, Any]:
    from vllm.config.lora import MaxLoRARanks

    offered = get_args(MaxLoRARanks)
    if rank > max(offered):
        raise RatchetError(f"vLLM takes adapters of rank {max(offered)} at most, not {rank}.")
    return {"enable_lora": True, "max_lora_rank": min(size for size in offered if size >= rank)}


@contextmanager
def _explained() -> Iterator[None]:
    from vllm.v1.engine.exceptions import EngineDeadError

    try:
        yield
    except RatchetError:
        raise
    except EngineDeadError as error:
        raise OutageError("The vLLM engine died. Its log above says why.") from error
    except Exception as error:
        # What a worker raises arrives as a bare Exception.
        raise RatchetError(f"vLLM failed: {_in_one_line(error)}") from error


def _in_one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:400]
