"""A sentence embedder in the layout that sentence-transformers publishes, run with plain transformers."""

from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModel, AutoTokenizer
from transformers.utils.hub import cached_file

from ratchet.models.loading.hub import load_options, weights_options
from ratchet.models.loading.trust import loading
from ratchet.skills.embeddings import Vector
from ratchet.storage.files import read_json

MAX_TOKENS = 512
_POOLING_FILE = "1_Pooling/config.json"


class TextEmbedder:
    """Embeds one text at a time, since padding would make a vector depend on its batch. It loads when first called."""

    def __init__(self, source: str, device: torch.device, trust_remote_code: bool = False) -> None:
        self._source, self._device, self._trust = source, device, trust_remote_code

    @cached_property
    def _parts(self) -> tuple[Any, Any, dict[str, Any]]:
        with loading(f"the embedder {self._source}"):
            options = load_options(self._source, self._trust)
            # This is fetched first, so that a cache that has the weights has it too.
            pooling = cached_file(
                self._source,
                _POOLING_FILE,
                local_files_only=options["local_files_only"],
                _raise_exceptions_for_missing_entries=False,
            )
            tokenizer = AutoTokenizer.from_pretrained(self._source, **options)
            model = AutoModel.from_pretrained(
                self._source, dtype=torch.float32, **weights_options(self._source, self._trust)
            )
        return tokenizer, model.to(self._device).eval(), read_json(Path(pooling)) if pooling else {}

    @torch.no_grad()
    def __call__(self, text: str) -> Vector:
        tokenizer, model, pooling = self._parts
        limit = min(MAX_TOKENS, tokenizer.model_max_length)
        inputs = tokenizer(text or ".", truncation=True, max_length=limit, return_tensors="pt").to(self._device)
        states = model(**inputs).last_hidden_state[0]
        if pooling.get("pooling_mode_lasttoken"):
            states = states[-1:]
        elif pooling.get("pooling_mode_cls_token"):
            states = states[:1]
        return torch.nn.functional.normalize(states.mean(0), dim=0).cpu().numpy()
