"""Decodes one token for each slot by replaying a CUDA graph.

Python needs several times longer to launch a pass's kernels than a GPU needs to run them.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from ratchet.models.flash import Spans
from ratchet.models.sampling.flash_slots import FlashCache, FlashFeed
from ratchet.models.sampling.growths import Growth

Forward = Callable[[FlashFeed], Tensor]
# Up to about this many lines, a pass takes as long as reading the weights does, so smaller graphs would gain nothing.
_FEWEST_LINES = 64


class DecodingGraphs:
    """Holds a graph for each power of two of lines. They are valid until the weights or the cache's tensors move."""

    def __init__(self, cache: FlashCache, forward: Forward, stream: torch.cuda.Stream) -> None:
        self._cache, self._forward, self._stream = cache, forward, stream
        self._graphs: dict[int, tuple[torch.cuda.CUDAGraph, Tensor, Tensor]] = {}

    def next_logits(self, growths: Sequence[Growth]) -> Tensor:
        """Each growth is one token, and they are in the order of their slots."""
        lines = max(1 << (len(growths) - 1).bit_length(), _FEWEST_LINES)
        # One more column closes the list of the keys' starts.
        columns = np.zeros((3, lines + 1), np.int64)
        columns[2] = self._cache.spare_slot
        columns[2, -1] += 1
        columns[:, : len(growths)] = np.array([(one.tokens[-1], one.start, one.slot) for one in growths]).T
        if lines not in self._graphs:
            self._graphs[lines] = self._captured(torch.as_tensor(columns, device=self._stream.device))
        graph, inputs, logits = self._graphs[lines]
        inputs.copy_(torch.from_numpy(columns))
        graph.replay()
        return logits[: len(growths)]

    def _captured(self, inputs: Tensor) -> tuple[torch.cuda.CUDAGraph, Tensor, Tensor]:
        graph, usual = torch.cuda.CUDAGraph(), torch.cuda.current_stream(inputs.device)
        self._stream.wait_stream(usual)
        # Libraries set themselves up in the first pass on a stream, which they cannot do while it is captured.
        with torch.cuda.stream(self._stream), _refusing_to_wait():
            self._forward(self._feed(inputs))
        # Other threads, such as one that writes a checkpoint, may use the GPU meanwhile.
        with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
            logits = self._forward(self._feed(inputs))
        usual.wait_stream(self._stream)
        return graph, inputs, logits

    def _feed(self, inputs: Tensor) -> FlashFeed:
        tokens, positions, firsts = inputs[0, :-1], inputs[1, :-1], inputs[2] * self._cache.capacity
        numbers = torch.arange(len(firsts), dtype=torch.int32, device=inputs.device)
        spans = Spans(numbers, firsts.int(), 1, self._cache.capacity, positions.int() + 1)
        return FlashFeed(self._cache, tokens, positions, numbers[:-1], firsts[:-1] + positions, spans)


@contextmanager
def _refusing_to_wait() -> Iterator[None]:
    """A model that reads a tensor on the host cannot be captured, and a failed capture would leave CUDA unusable."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")
    # torch has no class for this warning.
    if any("called a synchronizing" in str(warning.message) for warning in caught):
        raise ValueError("its forward pass waits for the GPU")
