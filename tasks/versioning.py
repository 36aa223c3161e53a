"""git and DVC."""

import shutil
import subprocess
import sys
from pathlib import Path

from filelock import FileLock

from ratchet.config.loading import PARAMS_FILE, PARAMS_TEMPLATE
from ratchet.errors import RatchetError
from ratchet.files import read_text, write_text
from ratchet.workspace import Workspace

DATA_FILE = "data.dvc"
_IGNORED = ("/.ratchet/", "/runs/", "/data/raw/", "__pycache__/")


def _call(root: Path, *command: str) -> None:
    program = [sys.executable, "-P", "-m", "dvc"] if command[0] == "dvc" else [command[0]]
    finished = subprocess.run([*program, *command[1:]], cwd=root, capture_output=True, text=True, check=False)
    if finished.returncode:
        raise RatchetError(f"`{' '.join(command)}` failed in {root}: {finished.stderr.strip()}")


def create_workspace(folder: Path) -> Workspace:
    """Adds what is missing, and overwrites nothing."""
    if not shutil.which("git"):
        raise RatchetError("A workspace is a git repository, and there is no `git` on the PATH.")
    root = folder.resolve()
    root.mkdir(parents=True, exist_ok=True)
    if not (root / PARAMS_FILE).exists():
        write_text(root / PARAMS_FILE, read_text(PARAMS_TEMPLATE))
    _ignore(root / ".gitignore")
    if not any((parent / ".git").exists() for parent in (root, *root.parents)):
        _call(root, "git", "init", "--quiet")
    if not (root / ".dvc").exists():
        _call(root, "dvc", "init", "--quiet", *([] if (root / ".git").exists() else ["--subdir"]))
        write_text(root / ".dvc" / "config", "[core]\n    analytics = false\n    check_update = false\n")
    workspace = Workspace(root)
    workspace.write_samples(replace=False)
    if not (root / DATA_FILE).exists():
        write_text(root / DATA_FILE, "outs:\n- path: data/raw\n  hash: md5\n")
        record_raw_data(workspace)
    return workspace


def _ignore(file: Path) -> None:
    lines = read_text(file).splitlines() if file.exists() else []
    if missing := [line for line in _IGNORED if line not in lines]:
        write_text(file, "".join(f"{line}\n" for line in (*lines, *missing)))


def record_raw_data(workspace: Workspace) -> None:
    """Bring data.dvc up to date with data/raw, where the workspace is under git and DVC."""
    root = workspace.root
    under_git = any((parent / ".git").exists() for parent in (root, *root.parents))
    if under_git and (root / ".dvc").is_dir() and (root / DATA_FILE).is_file():
        # DVC's own lock fails where this one waits.
        with FileLock(workspace.private / "dvc.lock"):
            _call(root, "dvc", "commit", "--quiet", "--force", DATA_FILE)
