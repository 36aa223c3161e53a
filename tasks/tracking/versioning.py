"""Puts a workspace's raw data, and what flows publish, under DVC."""

import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from ratchet.common.errors import OutageError, RatchetError
from ratchet.common.progress import Progress
from ratchet.config.layers import read_layer
from ratchet.config.workspace import Workspace
from ratchet.storage.files import content_digest, replacing_file
from ratchet.storage.store import fingerprint

if TYPE_CHECKING:
    from dvc.repo import Repo
    from dvc_data.hashfile.hash_info import HashInfo

DATA_FILE, DEPLOYMENTS_FILE = "data.dvc", "prefect.yaml"
PUBLISHED = Path("data", "published")


def slug(name: str) -> str:
    """Make a name that DVC, a shell and any file system take. Two names never get the same one."""
    plain = re.sub(r"[^A-Za-z0-9_]+", "-", name).strip("-")[:60]
    return name if plain == name else f"{plain}-{fingerprint(name)[:6]}".lstrip("-")


def run_tool(root: Path, *command: str | Path, failure: type[RatchetError] = RatchetError) -> None:
    """Run git or DVC, and raise `failure` if it fails. Give DVC no --quiet, or it fails without saying why."""
    program = [sys.executable, "-P", "-m", "dvc", "--wait-for-lock"] if command[0] == "dvc" else [command[0]]
    finished = subprocess.run([*program, *command[1:]], cwd=root, capture_output=True, text=True, check=False)
    if finished.returncode:
        raise failure(f"`{' '.join(map(str, command))}` failed in {root}: {finished.stderr.strip()}")


def under_git(root: Path) -> bool:
    return any((parent / ".git").exists() for parent in (root, *root.parents))


def _under_dvc(root: Path) -> bool:
    return under_git(root) and (root / ".dvc").is_dir()


def dvc_lock(workspace: Workspace) -> FileLock:
    return FileLock(workspace.private / "dvc.lock")


def record_raw_data(workspace: Workspace) -> None:
    """Bring data.dvc up to date with data/raw, where the workspace is under git and DVC."""
    if _under_dvc(workspace.root) and (workspace.root / DATA_FILE).is_file():
        with dvc_lock(workspace):
            run_tool(workspace.root, "dvc", "commit", "--force", DATA_FILE)


def publish(
    workspace: Workspace, files: Mapping[str, Mapping[str, Path]], push: bool, progress: Progress
) -> list[Path]:
    """Put a copy of each kind's files under DVC, and return their .dvc files in the order given.

    The copies are named by their content, so none replaces another.
    """
    if not _under_dvc(workspace.root):
        return []
    copies = {
        PUBLISHED / kind / f"{slug(name)}-{content_digest(path)[:12]}{path.suffix}": path
        for kind, named in files.items()
        for name, path in named.items()
    }
    return _add_and_push(workspace, copies, push, progress)


def track(workspace: Workspace, files: Sequence[Path], push: bool, progress: Progress) -> None:
    """Put files of the workspace that never change under DVC, where they lie."""
    if _under_dvc(workspace.root):
        _add_and_push(workspace, {file.relative_to(workspace.root): file for file in files}, push, progress)


def _add_and_push(workspace: Workspace, sources: Mapping[Path, Path], push: bool, progress: Progress) -> list[Path]:
    """`sources` gives, for each place in the workspace, the file that belongs there."""
    if not sources:
        return []
    from dvc.repo import Repo

    root = workspace.root
    with dvc_lock(workspace):
        with Repo(str(root)) as repo:
            pointers = _pointers_that_git_allows(repo, sources)
            # DVC refuses a .dvc file that git ignores. The run records each such file's hash, and pushes it by that.
            _cache(repo, (file for place, file in sources.items() if place not in pointers))
            new = _not_yet_kept(repo, pointers)
        if not pointers:
            return []
        if new:
            for place in (place for place in new if root / place != sources[place]):
                with replacing_file(root / place) as unfinished:
                    shutil.copyfile(sources[place], unfinished)
            run_tool(root, "dvc", "add", *new, failure=OutageError)
        if push and has_remote(root):
            run_tool(root, "dvc", "push", *pointers.values(), failure=OutageError)
        elif push:
            where = Path(*next(iter(sources)).parts[:2])
            progress.say(f"DVC has no default remote, so the files in {where} are on this disk only.")
    return [root / pointer for pointer in pointers.values()]


def _pointers_that_git_allows(repo: "Repo", places: Iterable[Path]) -> dict[Path, Path]:
    root, pointers = Path(repo.root_dir), {place: place.with_name(f"{place.name}.dvc") for place in places}
    return {place: pointer for place, pointer in pointers.items() if not repo.scm.is_ignored(root / pointer)}


def cache_by_hash(workspace: Workspace, paths: Iterable[Path]) -> set["HashInfo"]:
    """Put files and folders into DVC's cache with no .dvc file, and return the hashes of all their parts."""
    from dvc.repo import Repo

    with dvc_lock(workspace), Repo(str(workspace.root)) as repo:
        return _cache(repo, paths)


def _cache(repo: "Repo", paths: Iterable[Path]) -> set["HashInfo"]:
    from dvc_data.hashfile.build import build
    from dvc_data.hashfile.transfer import transfer
    from dvc_data.hashfile.tree import Tree

    hashes = set()
    for path in paths:
        staging, _, built = build(repo.cache.local, str(path), repo.fs, "md5", ignore=repo.dvcignore)
        transfer(staging, repo.cache.local, {built.hash_info}, shallow=False)
        hashes |= {built.hash_info, *(part for *_, part in (built if isinstance(built, Tree) else ()))}
    return hashes


def _not_yet_kept(repo: "Repo", pointers: Mapping[Path, Path]) -> list[Path]:
    """A .dvc file is no proof: it may have come through git, and `dvc push` only warns of what the cache lacks."""
    root = Path(repo.root_dir)
    return [
        copy
        for copy, pointer in pointers.items()
        if not ((root / copy).exists() and (root / pointer).exists())
        or not repo.cache.local.exists(read_layer(root / pointer)["outs"][0]["md5"])
    ]


def has_remote(root: Path) -> bool:
    from dvc.config import Config

    return _under_dvc(root) and bool(Config(str(root / ".dvc")).get("core", {}).get("remote"))
