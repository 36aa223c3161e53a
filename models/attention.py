"""Hands a model's attention to the `feed` argument of its forward pass, which knows what each token may see."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from torch import Tensor
from transformers import AttentionInterface

_NAME = "ratchet_feed"
UNSUPPORTED = (TypeError, ValueError, KeyError, AttributeError, RuntimeError)
"""What a model raises if it cannot be driven in this way."""


class Feed(Protocol):
    def attend(
        self, layer: object, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
    ) -> Tensor:
        """From three of (1, head, token, width), one of (1, token, head, width)."""


def _fed_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: None, scaling: float, feed: Feed, **options: Any
) -> tuple[Tensor, None]:
    if options.get("softcap") or options.get("s_aux") is not None:
        raise NotImplementedError("soft-capped attention and attention sinks")
    # A short trial would not show that a long sequence is masked in some way that only the model's own mask knows.
    config = module.config
    if set(getattr(config, "layer_types", None) or ()) - {"full_attention", "sliding_attention"}:
        raise NotImplementedError("other kinds of layer")
    if getattr(config, "sliding_window", None) and "sliding_window" not in options:
        raise NotImplementedError("a window that the layer does not name")
    return feed.attend(module, query, key, value, scaling, options.get("sliding_window")), None


AttentionInterface.register(_NAME, _fed_attention)


@contextmanager
def fed_attention(config: Any) -> Iterator[None]:
    usual, config._attn_implementation = config._attn_implementation, _NAME
    try:
        yield
    finally:
        config._attn_implementation = usual
