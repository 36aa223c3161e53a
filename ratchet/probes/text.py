"""Probes of the loss on held-out text: the user's passages, or samples that the base model wrote."""

import math
from collections.abc import Mapping, Sequence
from itertools import chain, islice
from typing import Literal

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, NonNegativeInt

from ratchet.common.errors import RatchetError
from ratchet.probes.base import FileProbeSettings, ProbeContext, ProbeSettings
from ratchet.probes.readings import ProbeReading
from ratchet.storage.files import read_text
from ratchet.storage.store import fingerprint
from ratchet.storage.tables import read_table
from ratchet.training.ports import FrozenModel, ModelCodec
from ratchet.training.samples import Row, text_row

_WINDOW_TOKENS = 512


class _Passage(BaseModel):
    model_config = ConfigDict(str_strip_whitespace=True)

    text: str = Field(validation_alias=AliasChoices("text", "contents"))


class TextProbeSettings(FileProbeSettings):
    measure = "loss"

    kind: Literal["text"] = "text"

    def check(self) -> None:
        self._passages()

    def take(self, context: ProbeContext) -> ProbeReading:
        passages = self._passages()
        kept = context.unprotected(self.title, passages, str)
        rows = {passage: _windows(context.model.codec, passage) for passage in kept}
        return _loss(context.model, self.title, rows, len(passages) - len(kept))

    def _passages(self) -> list[str]:
        if self.file.suffix.lower() == ".txt":
            text = "\n".join(map(str.rstrip, read_text(self.file).splitlines()))
            passages = list(map(str.strip, text.split("\n\n")))
        else:
            passages = [row.text for row in read_table(self.file, _Passage)]
        if not any(passages):
            raise RatchetError(f"{self.file} holds no text.")
        return self.sample_of(list(filter(None, passages)))


class OwnTextProbeSettings(ProbeSettings):
    """Measures the loss on text that the base model wrote. Its rise estimates KL(base ‖ agent) in nats per token."""

    measure = "loss"

    kind: Literal["own_text"] = "own_text"
    samples: NonNegativeInt = 64
    """Number of texts that the base model writes for the probe. 0 turns the probe off."""
    tokens: int = Field(default=64, ge=2)
    """Maximum number of tokens in each text that the base model writes."""

    def take(self, context: ProbeContext) -> ProbeReading:
        written = context.held_out
        kept = context.unprotected(self.title, written, lambda sample: sample.prompt or sample.text)
        rows = {f"{sample.prompt}\n{sample.text}": [sample.row()] for sample in kept}
        return _loss(context.model, self.title, rows, len(written) - len(kept))


def _windows(codec: ModelCodec, passage: str) -> list[Row]:
    """Split a passage into rows that predict each token once. The first is skipped if there is no start token."""
    tokens, size = codec.text_opening + codec.encode(passage), min(_WINDOW_TOKENS, codec.context_length // 2)
    return [
        text_row(tokens[:first] if first <= size else (*codec.text_opening, tokens[first - 1]), tokens[first:][:size])
        for first in range(len(codec.text_opening) or 1, len(tokens), size)
    ]


def _loss(model: FrozenModel, probe: str, rows: Mapping[str, Sequence[Row]], left_out: int) -> ProbeReading:
    scores, items = iter(model.score(list(chain(*rows.values())))), {}
    for text, windows in rows.items():
        if log_probs := list(chain(*islice(scores, len(windows)))):
            items[fingerprint(text)[:16]] = (-sum(log_probs), len(log_probs))
    if not items:
        raise RatchetError(f"No passage of the probe {probe} is longer than one token.")
    if not all(math.isfinite(total) for total, _ in items.values()):
        raise RatchetError(f"The model's loss on the probe {probe} is not a number: its weights are damaged.")
    return ProbeReading(measure="loss", items=items, left_out=left_out)
