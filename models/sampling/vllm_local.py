"""A vLLM engine that Ratchet starts. It runs in a child process, so closing it gives all its GPU memory back."""

import os
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from itertools import count
from multiprocessing import active_children, resource_tracker
from pathlib import Path
from threading import Thread
from typing import Any, get_args

import torch

from ratchet.common.errors import OutageError, RatchetError, WorkerLostError
from ratchet.common.process_group import start_keeper
from ratchet.config.model import ModelSettings
from ratchet.config.vllm import VllmSettings
from ratchet.models.devices import uses_bfloat16
from ratchet.models.loading.adapter_base import Base
from ratchet.models.sampling.vllm_engine import Call, SampledTokens

CPU_WORKER = "ratchet.models.vllm_cpu_worker.Worker"


class LocalEngine:
    def __init__(self, base: Base, lora_rank: int | None, model: ModelSettings, settings: VllmSettings) -> None:
        # A fork would copy the locks that this process's other threads hold.
        os.environ.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "spawn")
        try:
            from vllm import LLM
            from vllm.platforms import current_platform
        except ImportError as error:
            raise RatchetError(f"The vllm sampler needs `pip install 'ratchet-rl[vllm]'` ({error}).") from error
        arguments = engine_arguments(model, settings) | (_room_for_adapters(lora_rank) if lora_rank else {})
        if current_platform.is_cpu():
            arguments["worker_cls"] = CPU_WORKER
        others = active_children()
        try:
            with _children_deaf_to_ctrl_c():
                self._llm = LLM(base.source, **{"revision": base.revision} | arguments)
        except Exception as error:
            raise RatchetError(
                f"vLLM did not start on {base.source}: {_in_one_line(error)} "
                "If it lacks memory, change engines.sampler.gpu_memory_share or gpus."
            ) from error
        self._processes = [child for child in active_children() if child not in others]
        # An engine does not notice that a run was killed, and would keep the memory that the resumed run needs.
        self._keeper = start_keeper("TERM", *(process.pid for process in self._processes), start_new_session=True)
        self._adapter: Any = None
        self._adapter_ids = count(1)

    def generate(self, calls: Sequence[Call]) -> list[SampledTokens]:
        from vllm import SamplingParams

        outputs = self._ask(
            lambda: self._llm.generate(
                [{"prompt_token_ids": list(call.prompt)} for call in calls],
                [SamplingParams(**call.parameters, detokenize=False) for call in calls],
                lora_request=self._adapter,
                use_tqdm=False,
            )
        )
        return [
            [(token, top[token].logprob) for token, top in zip(reply.token_ids, reply.logprobs, strict=True)]
            for reply in (output.outputs[0] for output in outputs)
        ]

    def load_model(self, source: Path | str) -> None:
        self._drop_adapter()
        self._ask(lambda: self._llm.collective_rpc("reload_weights", kwargs={"weights_path": str(source)}))
        self._drop_cache()

    def load_adapter(self, folder: Path) -> None:
        from vllm.lora.request import LoRARequest

        self._drop_adapter()
        # Under an id that it has seen, vLLM keeps the old adapter.
        number = next(self._adapter_ids)
        self._adapter = LoRARequest(f"ratchet-{number}", number, str(folder))
        self._ask(lambda: self._llm.llm_engine.add_lora(self._adapter))
        self._drop_cache()

    def close(self) -> None:
        with self._keeper:
            self._keeper.kill()
        self._llm.llm_engine.engine_core.shutdown()

    def _drop_adapter(self) -> None:
        if self._adapter:
            self._ask(lambda: self._llm.llm_engine.remove_lora(self._adapter.lora_int_id))
            self._adapter = None

    def _drop_cache(self) -> None:
        if not self._ask(lambda: self._llm.reset_prefix_cache(reset_running_requests=True)):
            raise OutageError("vLLM kept the prefix cache of the old weights.")

    def _ask(self, call: Callable[[], Any]) -> Any:
        """vLLM waits for ever for an engine that is killed while it works, so the call is left to another thread."""
        from vllm.v1.engine.exceptions import EngineDeadError

        answer: Future[Any] = Future()

        def wait_for_vllm() -> None:
            try:
                answer.set_result(call())
            except Exception as error:
                answer.set_exception(error)

        Thread(target=wait_for_vllm, daemon=True).start()
        while not wait([answer], timeout=1).done and all(process.is_alive() for process in self._processes):
            pass
        if not answer.done() or isinstance(answer.exception(), EngineDeadError):
            raise WorkerLostError("The vLLM engine died.")
        # What a worker raises arrives as a bare Exception.
        if error := answer.exception():
            raise RatchetError(f"vLLM failed: {_in_one_line(error)}") from error
        return answer.result()


def engine_arguments(model: ModelSettings, settings: VllmSettings) -> dict[str, Any]:
    first_gpu = None if model.device == "auto" else torch.device(model.device).index
    return {
        "dtype": "bfloat16" if uses_bfloat16(model) else "float32",
        # These are the log-probabilities after the temperature and the mask, as the learner's are.
        "logprobs_mode": "processed_logprobs",
        "trust_remote_code": model.trust_remote_code,
        "generation_config": "vllm",
        "skip_tokenizer_init": True,
        "enable_prefix_caching": True,
        "use_tqdm_on_load": False,
        "max_num_seqs": model.sampler_width,
        # -1 means the longest that fits. Otherwise vLLM does not start without room for the model's whole context.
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
def _children_deaf_to_ctrl_c() -> Iterator[None]:
    """A terminal signals every process, and the run still needs its engine to finish the step that it saves."""
    # Starting the tracker unblocks the signal, so it must not be left to the first child.
    resource_tracker.ensure_running()
    usual = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, usual)


def _in_one_line(error: BaseException) -> str:
    return " ".join(str(error).split())[:400]
