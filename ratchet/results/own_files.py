"""own-files.json: the files from which a user's environment made a result, and whether they have changed since."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel

from ratchet.envs.loaded_files import present_digest
from ratchet.envs.own_code import is_installed
from ratchet.storage.files import read_model, up_to
from ratchet.storage.store import fingerprint
from ratchet.storage.versions import VERSIONS

OWN_FILES = "own-files.json"
CHANGING = "changing"
"""Stored in place of the digest of a file that changed during the run, such as an environment's database."""
_INSTALLED = "installed:"
_OUTPUTS = Path(".ratchet", "written-by-environments.txt")


class OwnFilesRecord(BaseModel):
    version: Annotated[int, up_to(VERSIONS[OWN_FILES])] = VERSIONS[OWN_FILES]
    files: dict[str, str]
    """Maps each file's `portable_name` to the digest of its content."""


def read_own_files(folder: Path) -> dict[str, str]:
    return read_model(folder / OWN_FILES, OwnFilesRecord).files if (folder / OWN_FILES).is_file() else {}


def own_files_within(folder: Path) -> dict[str, set[str]]:
    """Every version of each file that the results in the folder of a run, a sweep or a study were made from."""
    versions = defaultdict(set)
    for file in folder.rglob(OWN_FILES):
        for name, digest in read_own_files(file.parent).items():
            versions[name].add(digest)
    return dict(versions)


def portable_name(path: Path, root: Path) -> str:
    """Name a file in a way that survives moving the workspace, or installing the packages in another place."""
    if package := next(filter(is_installed, (path, *path.parents)), None):
        return f"{_INSTALLED}{path.relative_to(package.parent)}"
    return str(path.relative_to(root) if path.is_relative_to(root) else path)


def _path_of(name: str, root: Path) -> Path:
    places = [Path(entry, name.removeprefix(_INSTALLED)) for entry in sys.path] if name.startswith(_INSTALLED) else []
    return next(filter(Path.exists, places), root / name).resolve()


def short_digest(path: Path) -> str:
    return fingerprint(present_digest(path))[:16]


def edits_to(listed: Mapping[str, str], root: Path) -> dict[str, str]:
    """Return the current digest of each file in `listed` whose content has changed."""
    now = {name: short_digest(_path_of(name, root)) for name in listed}
    return {name: digest for name, digest in now.items() if digest != listed[name]}


def edits_within(folder: Path, root: Path) -> dict[str, str]:
    """Return the current digest of each file that no result in `folder` matches, unless an environment writes it."""
    versions, outputs = own_files_within(folder), _known_outputs(root)
    now = {name: short_digest(_path_of(name, root)) for name in versions.keys() - outputs}
    return {name: now[name] for name in sorted(now) if not {now[name], CHANGING} & versions[name]}


def is_users_work(name: str, root: Path) -> bool:
    """Whether the file is the user's own, and not an installed package, a hidden cache or another machine's file."""
    is_hidden = any(part.startswith(".") for part in Path(name).parts)
    return not (name.startswith(_INSTALLED) or is_hidden or (Path(name).is_absolute() and not (root / name).exists()))


def note_outputs(names: Iterable[str], root: Path) -> None:
    """Record files that an environment writes, since results from before its first write list them as inputs."""
    if new := set(names) - _known_outputs(root):
        (root / _OUTPUTS).parent.mkdir(exist_ok=True)
        with (root / _OUTPUTS).open("a", encoding="utf-8") as file:
            file.writelines(f"{name}\n" for name in sorted(new))


def _known_outputs(root: Path) -> set[str]:
    return set((root / _OUTPUTS).read_text(encoding="utf-8").splitlines()) if (root / _OUTPUTS).exists() else set()
