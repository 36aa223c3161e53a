"""A worker for vLLM's CPU build, which names it in `worker_cls`."""

from typing import Any

from vllm.model_executor.layers.vocab_parallel_embedding import ParallelLMHead
from vllm.v1.worker.cpu_worker import CPUWorker


class Worker(CPUWorker):  # type: ignore[misc]
    def reload_weights(self, *arguments: Any, **keywords: Any) -> None:
        """The CPU kernels use a packed copy of the head. A tied head is in no file, so a reload leaves it stale."""
        super().reload_weights(*arguments, **keywords)
        for layer in self.get_model().modules():
            if isinstance(layer, ParallelLMHead):
                layer.quant_method.process_weights_after_loading(layer)
