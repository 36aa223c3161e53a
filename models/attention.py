"""Hands a model's attention to the `feed` argument of its forward pass, which knows what each token may see."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AttentionInterface

_NAME = "ratchet_feed"
# cuDNN's kernel is left out, since it makes a plan for each new shape, and nearly every call here has one.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class Feed(Protocol):
    def attend(
        self, layer: object, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
    ) -> Tensor:
        """Take a query, a key and a value of shape (1, head, token, width), and return (1, token, head, width)."""


def _fed_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: None, scaling: float, feed: Feed, **options: Any
) -> tuple[Tensor, None]:
    if options.get("softcap") or options.get("s_aux") is not None:
        raise ValueError("soft-capped attention and attention sinks")
    # A short trial would not show that a long sequence is masked in some way that only the model's own mask knows.
    config = module.config
    if set(getattr(config, "layer_types", None) or ()) - {"full_attention", "sliding_attention"}:
        raise ValueError("other kinds of layer")
    if getattr(config, "sliding_window", None) and "sliding_window" not in options:
        raise ValueError("a window that the layer does not name")
    return feed.attend(module, query, key, value, scaling, options.get("sliding_window")), None


AttentionInterface.register(_NAME, _fed_attention)


@contextmanager
def fed_attention(config: Any) -> Iterator[None]:
    usual, config._attn_implementation = config._attn_implementation, _NAME
    try:
        with sdpa_kernel(_KERNELS):
            yield
    finally:
        config._attn_implementation = usual
