"""Makes a saved model stop, and call tools, in `generate()` and in servers as it does in Ratchet.

A base model often ends text with one token, and turns of its chat template with another, which it is trained to write.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ratchet.models.codec import ChatCodec
from ratchet.models.loading.adapter_base import base_of
from ratchet.models.loading.pretrained import load_configuration, load_generation_config, load_tokenizer
from ratchet.models.loading.trust import loading
from ratchet.storage.files import read_json, write_json

_GENERATION_CONFIG = "generation_config.json"


def listed_stops(eos_token_id: int | list[int] | None) -> list[int]:
    return [eos_token_id] if isinstance(eos_token_id, int) else list(eos_token_id or ())


def add_stops(folder: Path, stops: Iterable[int]) -> None:
    """The file is edited as JSON, since transformers refuses to write some sampling defaults that it reads."""
    written: dict[str, Any] = read_json(folder / _GENERATION_CONFIG)
    listed = listed_stops(written.get("eos_token_id"))
    if missing := sorted(set(stops) - set(listed)):
        # With that mark, transformers may take the stops from config.json again.
        written.pop("_from_model_config", None)
        write_json(folder / _GENERATION_CONFIG, written | {"eos_token_id": [*listed, *missing]})


def complete_stops(folder: Path, trust: bool) -> None:
    """Add the stop tokens to a copy of a stored model or adapter, which may have been saved with its base's only."""
    with loading(f"the model {folder}"):
        if not (folder / _GENERATION_CONFIG).is_file():
            base = base_of(folder)
            load_generation_config(base, load_configuration(base, trust)).to_json_file(folder / _GENERATION_CONFIG)
        add_stops(folder, ChatCodec(load_tokenizer(folder, trust), context_length=1).stops)


def complete_tool_template(folder: Path, trust: bool) -> None:
    """Give a copy of a stored model the way of calling tools that it was trained with, if that is not its own."""
    with loading(f"the model {folder}"):
        tokenizer = load_tokenizer(folder, trust)
    if not (chat := ChatCodec(tokenizer, context_length=1).chat).has_own_tools:
        tokenizer.chat_template = chat.tool_template
        tokenizer.save_pretrained(folder)
