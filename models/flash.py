"""torch's flash kernel, which attends within many sequences of any lengths in one call."""

import os
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.backends.cuda import SDPAParams, can_use_flash_attention


@dataclass(frozen=True)
class Spans:
    """Where each sequence's queries and keys lie. Tensors are int32, and each list of starts closes with the end."""

    query_starts: Tensor
    key_starts: Tensor
    most_queries: int
    most_keys: int
    key_counts: Tensor | None = None
    """The number of keys in each sequence, where they do not reach to the next one's start."""


def is_turned_off() -> bool:
    """A way round a GPU or a driver on which the kernel fails. The sampler's CUDA graphs need it, and so go with it."""
    return os.environ.get("RATCHET_FLASH") == "0"


def has_flash(device: torch.device, bfloat16: bool) -> bool:
    """The kernel computes in 16 bits, on Ampere and later GPUs."""
    return (
        bfloat16
        and device.type == "cuda"
        and not is_turned_off()
        and torch.cuda.get_device_capability(device) >= (8, 0)
    )


def suits_flash(query: Tensor, key: Tensor, value: Tensor) -> bool:
    """Whether the kernel takes these tensors of shape (token, head, width). It is particular about their width."""
    if not has_flash(query.device, query.dtype == torch.bfloat16) or query.shape[-1] % 8:
        return False
    query, key, value = (part.transpose(0, 1)[None] for part in (query, key, value))
    return can_use_flash_attention(SDPAParams(query, key, value, None, 0.0, False, True))


def flash_attention(
    query: Tensor, key: Tensor, value: Tensor, spans: Spans, scale: float, window: int | None
) -> Tensor:
    """Causal attention in which a sequence's queries are its last tokens. All tensors are (token, head, width)."""
    # `varlen_attn` wraps this operator, but takes no key counts in torch 2.11, and later may choose cuDNN instead.
    attended: Tensor = torch.ops.aten._flash_attention_forward(
        query,
        key,
        value,
        spans.query_starts,
        spans.key_starts,
        spans.most_queries,
        spans.most_keys,
        dropout_p=0.0,
        is_causal=True,
        return_debug_mask=False,
        scale=scale,
        window_size_left=window - 1 if window else None,
        window_size_right=0 if window else None,
        seqused_k=spans.key_counts,
    )[0]
    # The kernel keeps the query's strides, and some models take a view of the result.
    return attended.contiguous()
