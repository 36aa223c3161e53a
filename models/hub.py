"""A model that the Hugging Face cache holds whole is loaded without asking the Hub for a newer one."""

from pathlib import Path
from typing import Any

from transformers.utils.hub import cached_file

from ratchet.files import read_json

_WEIGHTS = ("model.safetensors", "pytorch_model.bin")


def is_local(source: str | Path) -> bool:
    try:
        config = cached_file(source, "config.json", local_files_only=True)
    except (OSError, ValueError):
        return Path(source).is_dir()
    folder = Path(str(config)).parent
    has_model = (folder / "tokenizer_config.json").is_file() and any(_is_whole(folder, name) for name in _WEIGHTS)
    return has_model or Path(source).is_dir()


def load_options(source: str | Path, trust_remote_code: bool) -> dict[str, Any]:
    """For `from_pretrained`. Trusted code may lie in another repository, which the cache need not hold."""
    return {"trust_remote_code": trust_remote_code, "local_files_only": not trust_remote_code and is_local(source)}


def weights_options(source: str | Path, trust_remote_code: bool) -> dict[str, Any]:
    """A model's loader first looks for an adapter, and does that by options of its own."""
    options = load_options(source, trust_remote_code)
    return options | {"adapter_kwargs": {"local_files_only": options["local_files_only"]}}


def _is_whole(folder: Path, weights: str) -> bool:
    index = folder / f"{weights}.index.json"
    shards = read_json(index)["weight_map"].values() if index.is_file() else [weights]
    return all((folder / shard).is_file() for shard in set(shards))
