"""A causal language model with its tokenizer, loaded for training in full or through LoRA."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import linear

from ratchet.config.model import POCKET_MARKER, ModelSettings
from ratchet.models.chat.templates import with_generic_tools
from ratchet.models.codec import ChatCodec
from ratchet.models.devices import pick_device, uses_bfloat16
from ratchet.models.loading.adapter_base import BASE_FILES, CARRIED_BASE, PinnedBase, base_of, is_adapter, pinned
from ratchet.models.loading.pretrained import (
    load_configuration,
    load_generation_config,
    load_tokenizer,
    load_weights,
    without_weights,
)
from ratchet.models.loading.trust import loading
from ratchet.models.memory_errors import DOES_NOT_FIT, out_of_memory_as
from ratchet.models.rope import LengthBands, forget_earlier_lengths
from ratchet.models.stop_tokens import add_stops, listed_stops
from ratchet.storage.files import read_text


class Policy:
    def __init__(self, model: Any, tokenizer: Any, settings: ModelSettings, on_device: bool = True) -> None:
        """Without `on_device` the weights stay in the host's memory, for ZeRO-3 to shard."""
        self.settings, self.tokenizer = settings, tokenizer
        if settings.threads:
            torch.set_num_threads(settings.threads)
        self.device = pick_device(settings.device)
        self.bfloat16 = uses_bfloat16(settings)
        # The model is always in eval mode, since dropout would make the learner disagree with the sampler.
        self.model = model.eval()
        if on_device:
            with out_of_memory_as(DOES_NOT_FIT):
                model.to(self.device)
        self.config = model.config.get_text_config()
        self.codec = _codec(tokenizer, self.config, model.generation_config, settings)
        self.bands = LengthBands(self.config)
        forget_earlier_lengths(model)
        self._base: PinnedBase | None = None

    @classmethod
    def load(
        cls, source: str | Path, settings: ModelSettings, seed: int = 0, training: bool = True, on_device: bool = True
    ) -> Self:
        """Load a model or an adapter. With LoRA settings a model gets a new adapter, and an adapter is trained on.

        A model that is for training and not `on_device` is for ZeRO-3. Only the first rank then reads its weights, and
        the others are sent their shards, so that the hosts hold the model once.
        """
        is_sent_weights = training and not on_device and int(os.environ.get("RANK", "0")) > 0
        # Weights that are trained must be float32, or small updates would be rounded away.
        dtype = torch.bfloat16 if (settings.lora or not training) and uses_bfloat16(settings) else torch.float32
        trust = settings.trust_remote_code
        with loading(f"the model {source}"):
            base, tokenizer = base_of(source), load_tokenizer(source, trust)
            has_adapter = is_adapter(source) or bool(settings.lora and training)
            pin = pinned(base) if has_adapter and not base.is_carried else None
            model = (without_weights if is_sent_weights else load_weights)(base, dtype, trust)
            if is_adapter(source):
                model = _with_stored_adapter(model, source)
                if training and not settings.lora:
                    model = (model.unload() if is_sent_weights else model.merge_and_unload()).requires_grad_()
            elif has_adapter:
                model = add_adapter(model, settings, seed)
        if settings.freeze_embeddings:
            for table in (model.get_input_embeddings(), model.get_output_embeddings()):
                table.weight.requires_grad_(False)
        policy = cls(model, tokenizer, settings, on_device)
        policy._base = pin
        if on_device and policy.device.type == "cpu" and Path(base.source).is_dir():
            # These weights are still mapped from their file, so a write to any link of it would change this model.
            for weight in model.parameters():
                weight.data = weight.data.clone()
        return policy

    def save(self, folder: Path, trained: Mapping[str, Tensor] | None = None) -> None:
        """Save the model. `trained` gives the weights to save where the model itself holds only shards of them."""
        if adapter := getattr(self.model, "active_peft_config", None):
            self._describe_adapter(adapter, folder)
        # To decide this itself, peft would ask the Hub about the base, whose embeddings an adapter never changes.
        options: dict[str, Any] = {"save_embedding_layers": False} if adapter else {}
        if trained:
            weights = dict(self.model.named_parameters(remove_duplicate=False))
            buffers = {name: value for name, value in self.model.state_dict().items() if name not in weights}
            options["state_dict"] = buffers | dict(trained)
        self.model.save_pretrained(folder, **options)
        if adapter:
            # peft writes a blank model card, which holds the local path to the base.
            (folder / "README.md").unlink(missing_ok=True)
        else:
            add_stops(folder, self.codec.stops)
        self.tokenizer.save_pretrained(folder)

    def _describe_adapter(self, adapter: Any, folder: Path) -> None:
        """Say which base the adapter belongs to, and write the same configuration from any process."""
        if isinstance(adapter.target_modules, set):
            adapter.target_modules = sorted(adapter.target_modules)
        if hasattr(self.config, POCKET_MARKER):
            # It lies in a cache, where no one else would find it. transformers takes a base from beside the adapter.
            folder.mkdir(parents=True, exist_ok=True)
            for name in BASE_FILES:
                shutil.copyfile(Path(self.model.get_base_model().name_or_path, name), folder / name)
            adapter.base_model_name_or_path = CARRIED_BASE
        elif self._base:
            adapter.base_model_name_or_path, adapter.revision = self._base.source, self._base.revision
            self._base.write_pin(folder)

    def trainable(self) -> dict[str, Tensor]:
        return {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad}

    def saved_weights(self) -> dict[str, Tensor]:
        """An adapter is saved without its base, and a whole model with its frozen weights."""
        return self.trainable() if self.settings.lora else dict(self.model.named_parameters())

    def layer_matrices(self) -> dict[str, Tensor]:
        """The trainable matrices that act on hidden states. Embeddings and the head are tables of tokens or places."""
        tables = [module for module in self.model.modules() if isinstance(module, torch.nn.Embedding)]
        excluded = {table.weight for table in (*tables, self.model.get_output_embeddings())}
        return {
            name: weight for name, weight in self.trainable().items() if weight.ndim == 2 and weight not in excluded
        }

    def logits_at(self, places: Tensor, inputs: dict[str, Any]) -> tuple[Tensor, Tensor]:
        """Return float32 logits, and the hidden states behind them, only at `places` in the flattened batch."""
        with self._head_restricted_to(places) as hidden, self.autocast():
            output = self.model(**inputs)
        return output.logits[0].float(), hidden[0]

    @contextmanager
    def only_logits_of(self, tokens: Sequence[int]) -> Iterator[None]:
        """Make the head compute only these tokens' logits, if any are named. A small model is mostly its head."""
        if not tokens:
            yield
            return
        head, rows = self.model.get_output_embeddings(), torch.tensor(tokens, device=self.device)
        if type(head) is not torch.nn.Linear:
            with head.register_forward_hook(lambda _, __, logits: logits[..., rows]):
                yield
            return
        bias = None if head.bias is None else head.bias[rows]
        vars(head)["forward"] = partial(linear, weight=head.weight[rows], bias=bias)
        try:
            yield
        finally:
            del vars(head)["forward"]

    def autocast(self) -> torch.autocast:
        # Its cache would keep a bfloat16 copy of every trained weight, even of those that ZeRO-3 has let go.
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16, cache_enabled=False)

    @contextmanager
    def _head_restricted_to(self, places: Tensor) -> Iterator[list[Tensor]]:
        """Restrict the head to `places` by a hook, so that the model can still scale or cap its logits afterwards."""
        kept: list[Tensor] = []

        def restrict(_: object, arguments: tuple[Tensor]) -> Tensor:
            kept.append(arguments[0].flatten(0, 1).index_select(0, places))
            return kept[0].unsqueeze(0)

        with self.model.get_output_embeddings().register_forward_pre_hook(restrict):
            yield kept


def load_codec(source: str | Path, settings: ModelSettings) -> ChatCodec:
    """Load the codec that `Policy.load` would give, for a process that holds no weights."""
    trust = settings.trust_remote_code
    with loading(f"the model {source}"):
        base = base_of(source)
        config = load_configuration(base, trust)
        generation = load_generation_config(base, config)
        return _codec(load_tokenizer(source, trust), config.get_text_config(), generation, settings)


def _codec(tokenizer: Any, config: Any, generation: Any, settings: ModelSettings) -> ChatCodec:
    """A template that the settings give goes into the tokenizer, so that it is saved with the model."""
    if isinstance(settings.chat_template, Path):
        tokenizer.chat_template = read_text(settings.chat_template)
    elif settings.chat_template:
        tokenizer.chat_template = with_generic_tools(tokenizer.chat_template and tokenizer.get_chat_template())
    context_length = getattr(config, "max_position_embeddings", None) or 1 << 20
    return ChatCodec(tokenizer, context_length, listed_stops(generation.eos_token_id))


def _with_stored_adapter(base: Any, folder: str | Path) -> Any:
    from peft import PeftModel

    return PeftModel.from_pretrained(base, folder, is_trainable=True)


def add_adapter(model: Any, settings: ModelSettings, seed: int) -> Any:
    from peft import LoraConfig, get_peft_model

    assert settings.lora
    lora = settings.lora
    targets = lora.targets if isinstance(lora.targets, str) else list(lora.targets)
    torch.manual_seed(seed)
    return get_peft_model(
        model, LoraConfig(task_type="CAUSAL_LM", r=lora.rank, lora_alpha=lora.alpha, target_modules=targets)
    )
