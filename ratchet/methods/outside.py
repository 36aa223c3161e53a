"""Kinds from outside Ratchet, which the settings name as `module:Class` or by an entry point."""

from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from ratchet.envs.own_code import imported_by, is_installed, module_file, reachable, source_digest, source_of
from ratchet.methods.kind_settings import KindSettings
from ratchet.storage.files import content_digest
from ratchet.storage.store import fingerprint

ENTRY_POINT_GROUP = "ratchet.methods"


@dataclass(frozen=True)
class OutsideKind:
    name: str
    settings_class: type[KindSettings]
    source_files: tuple[Path, ...]
    """The user's own modules that the kind comes from or imports. Installed packages are not among them."""
    code: str
    """A hash of those modules and of the kind's package, as they were when this process imported them."""

    def settings(self, written: dict[str, Any]) -> KindSettings:
        """The class may give itself any `kind`. The settings keep the name under which it can be found again."""
        own = self.settings_class.model_validate({key: value for key, value in written.items() if key != "kind"})
        named = own.model_copy(update={"kind": self.name})
        named._code, named._source_files = self.code, self.source_files
        return named


@cache
def installed_kinds() -> dict[str, str]:
    return {entry.name: entry.value for entry in entry_points(group=ENTRY_POINT_GROUP)}


@cache
def outside_kind(name: str) -> OutsideKind | None:
    """Return None if the name is neither `module:Class` nor an entry point. Raise a ValueError if it cannot load."""
    if not (target := name if ":" in name else installed_kinds().get(name)):
        return None
    try:
        found = resolve_name(target)
    except (Exception, SystemExit) as error:
        raise ValueError(f"cannot import {target}: {type(error).__name__}: {error}") from error
    if not (isinstance(found, type) and issubclass(found, KindSettings)):
        raise ValueError(f"{target} is no subclass of ratchet.methods.KindSettings. Name the class that has `build`")
    if missing := sorted(found.__abstractmethods__):
        raise ValueError(f"{target} does not define {' or '.join(missing)}")
    modules = sorted({target.partition(":")[0], found.__module__})
    sources = filter(None, map(source_of, filter(None, map(module_file, modules))))
    files = sorted(file for file in reachable(sources, imported_by) if not is_installed(file))
    code = fingerprint([*map(source_digest, modules), *sorted(map(content_digest, files))])[:16]
    return OutsideKind(name, found, tuple(files), code)
