"""Ties a copy of an adapter to its base, wherever the copy is put."""

from pathlib import Path

from ratchet.models.loading.adapter_base import ADAPTER_CONFIG, PIN_FILE, Base, pinned
from ratchet.models.loading.trust import loading
from ratchet.storage.files import read_json, write_json


def has_pin(adapter: Path) -> bool:
    return (adapter / PIN_FILE).is_file() or bool(read_json(adapter / ADAPTER_CONFIG).get("revision"))


def pin_base(adapter: Path, base: Base) -> None:
    """The stored adapter may name the place where its base used to lie, and may rely on its run's record for a pin."""
    with loading(f"the model {base.source}"):
        pin = pinned(base)
    named = {"base_model_name_or_path": pin.source, "revision": pin.revision}
    write_json(adapter / ADAPTER_CONFIG, read_json(adapter / ADAPTER_CONFIG) | named)
    pin.write_pin(adapter)
