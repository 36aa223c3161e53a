"""Chooses the fastest way to decode that gives what the model's own forward pass does, on its device and precision."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

import torch
from torch import Tensor

from ratchet.models.flash import has_flash
from ratchet.models.policy import Policy
from ratchet.models.sampling.packed_decoder import PackedDecoder, Shortcuts
from ratchet.models.sampling.serial_decoder import SerialDecoder
from ratchet.models.slow_paths import passes_trial
from ratchet.prompts.codec import Tokens

# They begin as sentences do, since an unusual first token makes a pretrained model far more sensitive to rounding.
_TRIAL_TEXTS = ("One two three four five six", "The red door is open")


class Decoder(Protocol):
    """Gives next-token logits for many growing sequences, each in a slot with its own KV cache.

    With `only`, the logits are those of these tokens alone. They are valid until the next call.
    """

    def next_logits(self, slots: Sequence[int], sequences: Sequence[Tokens], only: Sequence[int] = ()) -> Tensor: ...

    def extend(self, slots: Sequence[int], additions: Sequence[Sequence[int]], only: Sequence[int] = ()) -> Tensor:
        """Append tokens to the slots' last sequences, which spares comparing those with what the cache holds."""

    def reset(self) -> None: ...


@torch.inference_mode()
def best_decoder(policy: Policy) -> Decoder:
    texts = [policy.codec.encode(text) for text in _TRIAL_TEXTS]
    plain = SerialDecoder(policy).next_logits([0, 1], texts)

    def agrees(shortcuts: Shortcuts) -> bool:
        decoder = PackedDecoder(policy, shortcuts)
        decoder.next_logits([0, 1], [texts[0][:-2], texts[1][:2]])
        decoder.next_logits([0, 1], [text[:-1] for text in texts])
        trial = decoder.extend([0, 1], [text[-1:] for text in texts])
        return bool((trial - plain).norm() <= (0.1 if policy.bfloat16 else 1e-3) * plain.norm())

    best = Shortcuts()
    if not passes_trial(partial(agrees, best), "it samples one episode at a time"):
        return SerialDecoder(policy)
    for change, otherwise in _further_shortcuts(policy):
        more = replace(best, **{change: True})
        if (more.flash or not more.graphs) and passes_trial(partial(agrees, more), otherwise):
            best = more
    return PackedDecoder(policy, best)


def _further_shortcuts(policy: Policy) -> Iterator[tuple[str, str]]:
    """Yield the name of each shortcut that could pay, and what happens without it."""
    if policy.bfloat16 or hasattr(policy.model, "peft_config"):
        yield "copies_model", "it decodes with the learner's own layers"
    if has_flash(policy.device, policy.bfloat16):
        yield "flash", "it decodes with masked attention"
        # A graph would keep the rotary frequencies of the lengths that it was captured with.
        if not policy.bands.are_several:
            yield "graphs", "it decodes without CUDA graphs"
