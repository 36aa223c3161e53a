"""What can be known of a model without loading its weights."""

from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM, Qwen3Config
from transformers.utils.hub import cached_file

from ratchet.config.model import POCKET, ModelSettings
from ratchet.errors import RatchetError, suggestion
from ratchet.files import content_digest
from ratchet.models.hub import is_local, load_options
from ratchet.models.policy import ADAPTER_CONFIG
from ratchet.models.trust import loading


def model_identity(source: str, setting: str = "model.name") -> str:
    """What tells one model from another: a folder's content, or the revision that a hub name points to."""
    folder = Path(source)
    if folder.is_dir():
        if not any((folder / name).is_file() for name in ("config.json", ADAPTER_CONFIG)):
            raise RatchetError(f"{folder} is not a Hugging Face model folder: it has no config.json.")
        return content_digest(folder)
    try:
        config = cached_file(source, "config.json", local_files_only=is_local(source))
    except (OSError, ValueError) as error:
        raise RatchetError(
            f"{setting} is {source!r}, which is neither a folder nor a model that Hugging Face gives out: "
            f"{str(error).splitlines()[0]}"
        ) from error
    return f"{source}@{Path(str(config)).parent.name}"


def check_lora_targets(settings: ModelSettings) -> None:
    """On the model's shape alone, so that a mistyped name costs no loading of weights."""
    if settings.lora is None or isinstance(settings.lora.targets, str) or Path(settings.name, ADAPTER_CONFIG).exists():
        return
    trust = settings.trust_remote_code
    with loading(f"the model {settings.name}"), torch.device("meta"):
        config = (
            Qwen3Config(num_hidden_layers=1)
            if settings.name == POCKET
            else AutoConfig.from_pretrained(settings.name, **load_options(settings.name, trust))
        )
        shape = AutoModelForCausalLM.from_config(config, trust_remote_code=trust)
    names = [f".{name}" for name, _ in shape.named_modules()]
    for target in settings.lora.targets:
        if not any(name.endswith(f".{target}") for name in names):
            hint = suggestion(target, {name.rpartition(".")[2] for name in names})
            raise RatchetError(f"model.lora.targets names {target!r}, and the model has no such module.{hint}")
