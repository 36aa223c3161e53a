"""Finds the base model of a LoRA adapter, and refuses one that has changed since the adapter was trained on it.

A Hub model is pinned by peft's own `revision` field. A folder is pinned by a hash in the adapter's base.json.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel

from ratchet.common.errors import RatchetError
from ratchet.config.loading import PARAMS_FILE
from ratchet.models.loading.hub import hub_revision
from ratchet.storage.files import content_digest, read_json, read_model, up_to, write_json
from ratchet.storage.store import fingerprint
from ratchet.storage.versions import VERSIONS
from ratchet.storage.weights import require_unchanged_model

ADAPTER_CONFIG, PIN_FILE = "adapter_config.json", "base.json"
CARRIED_BASE = "."
"""An adapter names this as its base when its own folder holds the base's files, which are `BASE_FILES`."""
BASE_FILES = ("config.json", "generation_config.json", "model.safetensors")
_PINNED_FILES = ("config.json", "generation_config.json", "*.safetensors", "pytorch_model*.bin", "*.index.json", "*.py")


class Pin(BaseModel):
    version: Annotated[int, up_to(VERSIONS[PIN_FILE])] = VERSIONS[PIN_FILE]
    digest: str
    """A hash of the base's weights, configuration and code."""
    in_workspace: str | None = None
    """The base's path from the workspace's root, if it lay in the workspace."""


@dataclass(frozen=True)
class Base:
    """The model that holds an agent's full weights: an adapter's base, or else the agent's own model."""

    source: str
    """A Hugging Face name or folder."""
    revision: str | None = None
    is_carried: bool = False


@dataclass(frozen=True)
class PinnedBase:
    """A base as it was when it was loaded, so that a change during training does not enter the pin."""

    source: str
    revision: str | None = None
    digest: str | None = None

    def write_pin(self, adapter: Path) -> None:
        if self.digest:
            base, root = Path(self.source), _workspace_around(adapter) or _workspace_around(Path.cwd())
            inside = base.relative_to(root).as_posix() if root and base.is_relative_to(root) else None
            write_json(adapter / PIN_FILE, Pin(digest=self.digest, in_workspace=inside))


def pinned(base: Base) -> PinnedBase:
    if Path(base.source).is_dir():
        return PinnedBase(str(Path(base.source).absolute()), digest=_weights_digest(Path(base.source)))
    return PinnedBase(base.source, revision=hub_revision(base.source, base.revision))


def is_adapter(source: str | Path) -> bool:
    return Path(source, ADAPTER_CONFIG).is_file()


def base_of(source: str | Path) -> Base:
    """Find the base model of `source`. Every loader asks here, so that none loads weights that have changed."""
    require_unchanged_model(Path(source))
    if not is_adapter(source):
        return Base(str(source))
    adapter = Path(source).absolute()
    config = read_json(adapter / ADAPTER_CONFIG)
    if not (named := config.get("base_model_name_or_path")):
        raise RatchetError(f"{adapter / ADAPTER_CONFIG} names no base model.")
    if named == CARRIED_BASE:
        return Base(str(source), is_carried=True)
    if (adapter / PIN_FILE).is_file():
        pin = read_model(adapter / PIN_FILE, Pin)
        folder = _base_folder(adapter, Path(named), pin.in_workspace)
        if _weights_digest(folder) != pin.digest:
            raise _changed(adapter, folder, "its weights or its configuration")
        return Base(str(folder))
    if config.get("revision") and not _names_folder(named):
        return Base(named, config["revision"])
    return _unpinned_base(adapter, named)


def _unpinned_base(adapter: Path, named: str) -> Base:
    """An adapter with no pin is held to what its run recorded of the model that the run began with."""
    if bases := [base_of(original) for original in _originals_in_runs(adapter)]:
        return bases[0]
    model, identity = _recorded_model(adapter)
    start = (_workspace_around(adapter) or Path.cwd()) / model if model else None
    if start and start != adapter and is_adapter(start):
        # The run went on with an earlier adapter, and so has that adapter's base.
        return base_of(start)
    if not _names_folder(named):
        name, _, revision = (identity or "").rpartition("@")
        return Base(named, revision if name == named else None)
    is_recorded = model and Path(named).as_posix().endswith(Path(model).as_posix())
    folder = _base_folder(adapter, Path(named), model if is_recorded else None)
    if is_recorded and identity and content_digest(folder) != identity:
        raise _changed(
            adapter,
            folder,
            "one of its files",
            " The run recorded one hash of all the files. If you know that the weights and the configuration are the "
            "same, copy the adapter out of the run's folder and use the copy.",
        )
    return Base(str(folder))


def _originals_in_runs(adapter: Path) -> list[Path]:
    """For a registered or exported agent, return the folders of the workspace's runs that hold the same adapter."""
    root = _workspace_around(adapter) or _workspace_around(Path.cwd())
    if not (root and _is_shipped(adapter)):
        return []
    folders = sorted(file.parent for file in root.glob(f"runs/*/*/model/{ADAPTER_CONFIG}"))
    own = content_digest(adapter, "adapter_*")
    return [one for one in folders if not _is_shipped(one) and content_digest(one, "adapter_*") == own]


def _is_shipped(adapter: Path) -> bool:
    return any((folder / "agent.json").is_file() for folder in (adapter, adapter.parent))


def _recorded_model(adapter: Path) -> tuple[str | None, str | None]:
    """Return the run's model.name, and that model's identity. The registry's copy of a stage records only the name."""
    for file in (adapter.parent / "agent.json", adapter.parent.parent / "run.json"):
        if file.is_file():
            record: dict[str, Any] = read_json(file)
            settings, identity = ((record.get(part) or {}).get("model", {}) for part in ("settings", "identity"))
            return settings.get("name"), identity.get("name")
    return None, None


def _names_folder(named: str) -> bool:
    return Path(named).is_absolute() or Path(named).is_dir()


def _base_folder(adapter: Path, named: Path, in_workspace: str | None) -> Path:
    for place in _places(adapter, named, in_workspace):
        if (place / "config.json").is_file():
            return place
    raise RatchetError(
        f"The adapter {adapter} needs its base model, which was in {named} and is not there any more. Put the base "
        f"back, or give its new folder as base_model_name_or_path in {ADAPTER_CONFIG}."
    )


def _places(adapter: Path, named: Path, in_workspace: str | None) -> Iterator[Path]:
    """List where the base may lie. The adapter's workspace is first, so a copy does not depend on the original."""
    own, current = _workspace_around(adapter), _workspace_around(Path.cwd())
    if own and in_workspace:
        yield own / in_workspace
    yield Path(os.path.normpath(named.absolute()))
    # An export may lie outside the moved workspace, and one with no pin does not say where that workspace's root was.
    tails = [Path(in_workspace)] if in_workspace else [named.relative_to(top) for top in reversed(named.parents)]
    yield from (root / tail for root in (own, current) if root for tail in tails)


def _workspace_around(path: Path) -> Path | None:
    """Find the workspace above a path. Links are not followed, since results may be kept on another disk."""
    folder = Path(os.path.normpath(path.absolute()))
    return next((root for root in (folder, *folder.parents) if (root / PARAMS_FILE).is_file()), None)


def _weights_digest(folder: Path) -> str:
    files = {file for pattern in _PINNED_FILES for file in folder.glob(pattern)}
    return fingerprint({file.name: content_digest(file) for file in files})


def _changed(adapter: Path, base: Path, what: str, advice: str = "") -> RatchetError:
    return RatchetError(
        f"The base model in {base} is not the one that the adapter {adapter} was trained on: {what} changed. "
        f"Put the original base back.{advice}"
    )
