"""A vLLM engine that Ratchet starts. It runs in a child process, so closing it gives all its GPU memory back."""

import os
import signal
from collections.abc import Coroutine, Iterator
from concurrent.futures import wait
from contextlib import contextmanager
from itertools import count
from multiprocessing import active_children, resource_tracker
from pathlib import Path
from typing import Any, Literal, get_args

import torch

from ratchet.common.background_loop import BackgroundLoop
from ratchet.common.errors import OutageError, RatchetError, WorkerLostError
from ratchet.common.process_group import start_keeper
from ratchet.config.model import ModelSettings
from ratchet.config.vllm import VllmSettings
from ratchet.models.devices import pick_device, uses_bfloat16
from ratchet.models.gpu_pool import empty_pool
from ratchet.models.loading.adapter_base import Base
from ratchet.models.sampling.vllm_engine import Call, Generated
from ratchet.training.ports import Inlet

CPU_WORKER = "ratchet.models.vllm_cpu_worker.Worker"
_DIED = "The vLLM engine died."


class LocalEngine:
    def __init__(
        self,
        base: Base,
        lora_rank: int | None,
        model: ModelSettings,
        settings: VllmSettings,
        shares_gpu: bool,
        loop: BackgroundLoop,
    ) -> None:
        # A fork would copy the locks that this process's other threads hold.
        os.environ.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "spawn")
        try:
            from vllm import AsyncEngineArgs
            from vllm.platforms import current_platform
            from vllm.usage.usage_lib import UsageContext
            from vllm.v1.engine.async_llm import AsyncLLM
        except ImportError as error:
            raise RatchetError(f"The vllm sampler needs `pip install 'ratchet-rl[vllm]'` ({error}).") from error
        arguments = engine_arguments(model, settings) | (_room_for_adapters(lora_rank) if lora_rank else {})
        if current_platform.is_cpu():
            arguments["worker_cls"] = CPU_WORKER
        on_cuda = current_platform.is_cuda_alike() and pick_device(model.device).type == "cuda"
        if on_cuda and lora_rank and arguments["dtype"] == "float32":
            raise RatchetError(
                "On a GPU, vLLM applies an adapter only in 16 bits, and this model runs in float32. Set "
                "engines.sampler.kind=torch, or on a GPU that has it, model.precision=bfloat16."
            )
        self._sleeps = arguments.setdefault("enable_sleep_mode", on_cuda and shares_gpu)
        self._backend = transfer_backend(settings.gpus, shares_gpu) if on_cuda and not lora_rank else None
        if self._backend:
            arguments["weight_transfer_config"] = {"backend": self._backend}
        if self._backend == "ipc":
            # vLLM takes CUDA's handles only as a pickle. They reach it over a Unix socket of this user's.
            os.environ["VLLM_ALLOW_INSECURE_SERIALIZATION"] = "1"
        others = active_children()
        try:
            with _children_deaf_to_ctrl_c():
                self._llm = AsyncLLM.from_engine_args(
                    AsyncEngineArgs(model=base.source, **{"revision": base.revision} | arguments),
                    # This chooses vLLM's batch sizes for throughput, which are several times its usual ones.
                    usage_context=UsageContext.LLM_CLASS,
                )
        except Exception as error:
            raise RatchetError(
                f"vLLM did not start on {base.source}: {_in_one_line(error)} "
                "If it lacks memory, change engines.sampler.gpu_memory_share or gpus."
            ) from error
        self._processes = [child for child in active_children() if child not in others]
        # An engine does not notice that a run was killed, and would keep the memory that the resumed run needs.
        self._keeper = start_keeper("TERM", *(process.pid for process in self._processes), start_new_session=True)
        self._loop, self._gpus, self._is_asleep = loop, settings.gpus, False
        self._adapter: Any = None
        self._adapter_ids, self._request_ids = count(1), count()

    async def generate(self, call: Call) -> Generated:
        from vllm.sampling_params import RequestOutputKind, SamplingParams

        prompt, name = {"prompt_token_ids": list(call.prompt)}, str(next(self._request_ids))
        with self._explaining():
            parameters = SamplingParams(**call.parameters, detokenize=False, output_kind=RequestOutputKind.FINAL_ONLY)
            [output] = [one async for one in self._llm.generate(prompt, parameters, name, lora_request=self._adapter)]
        reply, times = output.outputs[0], output.metrics
        if reply.finish_reason == "abort":
            # An engine that is told to end gives up its requests first, and what they have by then is no reply.
            raise WorkerLostError(_DIED)
        if reply.finish_reason not in ("stop", "length"):
            raise RatchetError(f"vLLM did not finish a reply, and gives the reason {reply.finish_reason!r}.")
        return Generated(
            [(token, top[token].logprob) for token, top in zip(reply.token_ids, reply.logprobs, strict=True)],
            times.first_token_ts - times.scheduled_ts,
            times.last_token_ts - times.first_token_ts,
        )

    async def check_weights(self) -> None:
        """Do nothing, since no one else can reach this engine."""

    def load_model(self, source: Path | str) -> None:
        self._drop_adapter()
        self._call_workers("reload_weights", {"weights_path": str(source)})
        self.drop_cache()

    def load_adapter(self, folder: Path | None) -> None:
        from vllm.lora.request import LoRARequest

        self._drop_adapter()
        if folder:
            # Under an id that it has seen, vLLM keeps the old adapter.
            number = next(self._adapter_ids)
            self._adapter = LoRARequest(f"ratchet-{number}", number, str(folder))
            self._ask(self._llm.add_lora(self._adapter))
        self.drop_cache()

    def open_inlet(self) -> Inlet | None:
        return Inlet(self._backend, self._gpus, self._call_workers) if self._backend else None

    def drop_cache(self) -> None:
        if not self._ask(self._llm.reset_prefix_cache(reset_running_requests=True)):
            raise OutageError("vLLM kept the prefix cache of the old weights.")

    def sleep(self) -> None:
        if self._sleeps and not self._is_asleep:
            # Level 1 keeps the weights in the host's memory, where level 2 would lose an adapter's base.
            self._ask(self._llm.sleep(level=1))
            self._is_asleep = True

    def wake(self) -> None:
        if self._has_died():
            raise WorkerLostError(_DIED)
        if self._is_asleep:
            empty_pool()
            self._ask(self._llm.wake_up(), "It could not wake beside the learner: lower its gpu_memory_share.")
            self._is_asleep = False

    def close(self) -> None:
        with self._keeper:
            self._keeper.kill()
        self._llm.shutdown()

    def _drop_adapter(self) -> None:
        if self._adapter:
            self._ask(self._llm.remove_lora(self._adapter.lora_int_id))
            self._adapter = None

    def _call_workers(self, method: str, arguments: dict[str, Any]) -> None:
        self._ask(self._llm.collective_rpc(method, kwargs=arguments))

    def _ask(self, call: Coroutine[Any, Any, Any], advice: str = "") -> Any:
        """vLLM ends the requests of an engine that dies, but leaves any other call waiting for ever."""
        answer = self._loop.start(call)
        while not wait([answer], timeout=1).done:
            if self._has_died():
                raise WorkerLostError(_DIED)
        with self._explaining(advice):
            return answer.result()

    def _has_died(self) -> bool:
        return self._llm.errored or not all(process.is_alive() for process in self._processes)

    @contextmanager
    def _explaining(self, advice: str = "") -> Iterator[None]:
        try:
            yield
        # What a worker raises arrives as a bare Exception.
        except Exception as error:
            if self._has_died():
                raise WorkerLostError(_DIED) from error
            raise RatchetError(f"vLLM failed: {_in_one_line(error.__cause__ or error)} {advice}".strip()) from error


def transfer_backend(gpus: int, shares_gpu: bool) -> Literal["ipc", "nccl"] | None:
    """NCCL cannot join two processes on one GPU, and a CUDA handle opens on the learner's GPU only."""
    if not shares_gpu:
        return "nccl"
    return "ipc" if gpus == 1 else None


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
        # A request's timings come with the engine's statistics.
        "disable_log_stats": False,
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
