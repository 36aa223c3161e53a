"""Puts a workspace's raw data, and what flows publish, under DVC."""

import re
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from filelock import FileLock

from ratchet.common.errors import OutageError, RatchetError
from ratchet.common.progress import Progress
from ratchet.config.workspace import Workspace
from ratchet.storage.files import content_digest, replacing_file
from ratchet.storage.store import fingerprint

DATA_FILE, DEPLOYMENTS_FILE = "data.dvc", "prefect.yaml"
PUBLISHED = Path("data", "published")


def slug(name: str) -> str:
    """Make a name that DVC, a shell and any file system take. Two names never get the same one."""
    plain = re.sub(r"[^A-Za-z0-9_]+", "-", name).strip("-")[:60]
    return name if plain == name else f"{plain}-{fingerprint(name)[:6]}".lstrip("-")


def run_tool(root: Path, *command: str | Path, failure: type[RatchetError] = RatchetError) -> None:
    """Give DVC no --quiet: it would then fail without saying why."""
    program = [sys.executable, "-P", "-m", "dvc", "--wait-for-lock"] if command[0] == "dvc" else [command[0]]
    finished = subprocess.run([*program, *command[1:]], cwd=root, capture_output=True, text=True, check=False)
    if finished.returncode:
        raise failure(f"`{' '.join(map(str, command))}` failed in {root}: {finished.stderr.strip()}")


def under_git(root: Path) -> bool:
    return any((parent / ".git").exists() for parent in (root, *root.parents))


def _under_dvc(root: Path) -> bool:
    return under_git(root) and (root / ".dvc").is_dir()


def record_raw_data(workspace: Workspace) -> None:
    """Bring data.dvc up to date with data/raw, where the workspace is under git and DVC."""
    if _under_dvc(workspace.root) and (workspace.root / DATA_FILE).is_file():
        with FileLock(workspace.private / "dvc.lock"):
            run_tool(workspace.root, "dvc", "commit", "--force", DATA_FILE)


def publish(
    workspace: Workspace, files: Mapping[str, Mapping[str, Path]], push: bool, progress: Progress
) -> list[Path]:
    """Puts each kind's files under DVC, and returns their .dvc files. Named by content, none replaces another."""
    root = workspace.root
    copies = {
        PUBLISHED / kind / f"{slug(name)}-{content_digest(file)[:12]}{file.suffix}": file
        for kind, named in files.items()
        for name, file in named.items()
    }
    if not (copies and _under_dvc(root)):
        return []
    pointers = {copy: copy.with_name(f"{copy.name}.dvc") for copy in copies}
    with FileLock(workspace.private / "dvc.lock"):
        if new := [copy for copy in copies if not ((root / copy).exists() and (root / pointers[copy]).exists())]:
            for copy in new:
                with replacing_file(root / copy) as unfinished:
                    shutil.copyfile(copies[copy], unfinished)
            run_tool(root, "dvc", "add", *new, failure=OutageError)
        if push and _has_remote(root):
            run_tool(root, "dvc", "push", *pointers.values(), failure=OutageError)
        elif push:
            progress.say(f"DVC has no default remote, so the files in {PUBLISHED} are on this disk only.")
    return [root / pointer for pointer in pointers.values()]


def _has_remote(root: Path) -> bool:
    from dvc.config import Config

    return bool(Config(str(root / ".dvc")).get("core", {}).get("remote"))
