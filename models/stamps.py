"""Tells, without reading the weights, whether a model is the one that a sampler has, or at least of the same build."""

from pathlib import Path

from ratchet.config.model import ModelSettings
from ratchet.models.loading.adapter_base import ADAPTER_CONFIG, Base, base_of, is_adapter
from ratchet.models.loading.hub import hub_revision
from ratchet.models.loading.pretrained import load_configuration
from ratchet.storage.files import read_json

# Saving a trained model rewrites these, and none of them changes what an engine computes for Ratchet.
_REWRITTEN = ("_name_or_path", "transformers_version", "dtype", "use_cache", "eos_token_id", "pad_token_id")


def stamp_of(model: Base) -> object:
    """Return a value that changes with a model's files. The system sets a file's ctime on each write or replacement."""
    folder = Path(model.source)
    if not folder.is_dir():
        return model.source, hub_revision(model.source, model.revision)
    files = {file.name: file.stat() for file in folder.iterdir() if file.is_file()}
    return folder.resolve(), {name: (one.st_ino, one.st_size, one.st_ctime_ns) for name, one in files.items()}


def adapter_rank(source: Path | str, model: ModelSettings) -> int | None:
    """As in Policy.load, an existing adapter keeps its own rank, whatever the settings say."""
    if is_adapter(source):
        return int(read_json(Path(source, ADAPTER_CONFIG))["r"])
    return model.lora.rank if model.lora else None


def build_of(source: Path | str, model: ModelSettings) -> object:
    """Return what an engine is built for as it starts, and what no new weights can change."""
    configuration = load_configuration(base_of(source), model.trust_remote_code).to_dict()
    return _without_rewritten(configuration), adapter_rank(source, model)


def _without_rewritten(value: object) -> object:
    if not isinstance(value, dict):
        return value
    return {key: _without_rewritten(part) for key, part in value.items() if key not in _REWRITTEN}
