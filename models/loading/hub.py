"""A model that the Hugging Face cache holds whole is loaded without asking the Hub for a newer one."""

from pathlib import Path
from typing import Any

from transformers.utils.hub import cached_file

from ratchet.storage.files import read_json

_WEIGHTS = ("model.safetensors", "pytorch_model.bin")


def is_local(source: str | Path, revision: str | None = None) -> bool:
    try:
        config = cached_file(source, "config.json", revision=revision, local_files_only=True)
    except (OSError, ValueError):
        return Path(source).is_dir()
    folder = Path(str(config)).parent
    has_model = (folder / "tokenizer_config.json").is_file() and any(_is_whole(folder, name) for name in _WEIGHTS)
    return has_model or Path(source).is_dir()


def hub_revision(name: str, revision: str | None = None) -> str:
    """Return the commit that loading this Hub model would take its files from."""
    config = cached_file(name, "config.json", revision=revision, local_files_only=is_local(name, revision))
    return Path(str(config)).parent.name


def load_options(source: str | Path, trust_remote_code: bool, revision: str | None = None) -> dict[str, Any]:
    """Return options for `from_pretrained`. Trusted code may lie in another repository, so it is not loaded offline."""
    is_offline = not trust_remote_code and is_local(source, revision)
    options = {"trust_remote_code": trust_remote_code, "local_files_only": is_offline}
    return options | ({"revision": revision} if revision else {})


def weights_options(source: str | Path, trust_remote_code: bool, revision: str | None = None) -> dict[str, Any]:
    """Return options for loading weights. The loader first looks for an adapter, with options of its own."""
    options = load_options(source, trust_remote_code, revision)
    return options | {"adapter_kwargs": {"local_files_only": options["local_files_only"]}}


def _is_whole(folder: Path, weights: str) -> bool:
    index = folder / f"{weights}.index.json"
    shards = read_json(index)["weight_map"].values() if index.is_file() else [weights]
    return all((folder / shard).is_file() for shard in set(shards))
