"""Gives back the GPU memory that torch keeps for later, which another process such as vLLM's cannot use."""

import gc

import torch


def empty_pool(with_garbage: bool = False) -> None:
    """`with_garbage` first frees tensors in reference cycles, such as an earlier learner's, which takes longer."""
    if torch.cuda.is_initialized():
        if with_garbage:
            gc.collect()
        torch.cuda.empty_cache()
