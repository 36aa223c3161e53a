"""What can be known of a model without loading its weights."""

from pathlib import Path

import torch
from transformers import Qwen3Config

from ratchet.common.errors import RatchetError, suggestion
from ratchet.config.model import POCKET, ModelSettings
from ratchet.models.loading.adapter_base import Base, base_of, is_adapter
from ratchet.models.loading.hub import hub_revision
from ratchet.models.loading.pretrained import auto_class, load_configuration
from ratchet.models.loading.trust import loading
from ratchet.storage.files import content_digest


def model_identity(source: str, setting: str = "model.name") -> str:
    """Return what tells one model from another: a folder's content, or the revision that a Hub name points to."""
    folder = Path(source)
    if folder.is_dir():
        if not ((folder / "config.json").is_file() or is_adapter(folder)):
            raise RatchetError(f"{folder} is not a Hugging Face model folder: it has no config.json.")
        # An adapter on a changed base is refused here too, or its stored results would still be served.
        base_of(folder)
        return content_digest(folder)
    try:
        return f"{source}@{hub_revision(source)}"
    except (OSError, ValueError) as error:
        raise RatchetError(
            f"{setting} is {source!r}, which is neither a folder nor a model that Hugging Face gives out: "
            f"{str(error).splitlines()[0]}"
        ) from error


def check_lora_targets(settings: ModelSettings) -> None:
    """Check the names in `lora.targets` against the model's shape, so that a typo costs no loading of weights."""
    if settings.lora is None or isinstance(settings.lora.targets, str) or is_adapter(settings.name):
        return
    trust = settings.trust_remote_code
    with loading(f"the model {settings.name}"), torch.device("meta"):
        config = (
            Qwen3Config(num_hidden_layers=1)
            if settings.name == POCKET
            else load_configuration(Base(settings.name), trust)
        )
        shape = auto_class(config).from_config(config, trust_remote_code=trust)
    names = [f".{name}" for name, _ in shape.named_modules()]
    for target in settings.lora.targets:
        if not any(name.endswith(f".{target}") for name in names):
            hint = suggestion(target, {name.rpartition(".")[2] for name in names})
            raise RatchetError(f"model.lora.targets names {target!r}, and the model has no such module.{hint}")
