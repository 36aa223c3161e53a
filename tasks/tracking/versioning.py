"""git and DVC: a new workspace, its raw data, and what flows publish."""

import re
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from filelock import FileLock

from ratchet.common.errors import OutageError, RatchetError
from ratchet.common.progress import Progress
from ratchet.config.loading import DEFAULT_PROFILE, PARAMS_FILE, PARAMS_TEMPLATE
from ratchet.config.workspace import Workspace
from ratchet.storage.files import content_digest, read_text, replacing_file, write_text
from ratchet.storage.store import fingerprint

DATA_FILE, DEPLOYMENTS_FILE = "data.dvc", "prefect.yaml"
PUBLISHED = Path("data", "published")
_IGNORED = ("/.ratchet/", "/runs/", "/outputs/", "/dvc_plots/", "/data/raw/", "__pycache__/")


def slug(name: str) -> str:
    """A name as DVC, a shell and any file system take it. Two names never get the same one."""
    plain = re.sub(r"[^A-Za-z0-9_]+", "-", name).strip("-")[:60]
    return name if plain == name else f"{plain}-{fingerprint(name)[:6]}".lstrip("-")


def _call(root: Path, *command: str | Path, failure: type[RatchetError] = RatchetError) -> None:
    """Give DVC no --quiet: it would then fail without saying why."""
    program = [sys.executable, "-P", "-m", "dvc", "--wait-for-lock"] if command[0] == "dvc" else [command[0]]
    finished = subprocess.run([*program, *command[1:]], cwd=root, capture_output=True, text=True, check=False)
    if finished.returncode:
        raise failure(f"`{' '.join(map(str, command))}` failed in {root}: {finished.stderr.strip()}")


def _under_git(root: Path) -> bool:
    return any((parent / ".git").exists() for parent in (root, *root.parents))


def _ignored_by_git(root: Path) -> bool:
    return not subprocess.run(["git", "check-ignore", "."], cwd=root, capture_output=True, check=False).returncode


def _under_dvc(root: Path) -> bool:
    return _under_git(root) and (root / ".dvc").is_dir()


def create_workspace(folder: Path) -> Workspace:
    """Adds what is missing, and overwrites nothing."""
    from ratchet.tasks.graph.dvc_yaml import PIPELINE_FILE, write_pipeline

    if not shutil.which("git"):
        raise RatchetError("A workspace is a git repository, and there is no `git` on the PATH.")
    root = folder.resolve()
    root.mkdir(parents=True, exist_ok=True)
    for name in (PARAMS_FILE, DEPLOYMENTS_FILE):
        if not (root / name).exists():
            write_text(root / name, read_text(PARAMS_TEMPLATE.with_name(name)))
    workspace = Workspace(root)
    if not (root / PIPELINE_FILE).exists():
        write_pipeline(workspace, DEFAULT_PROFILE)
    _ignore(root / ".gitignore")
    # DVC refuses a folder that the repository around it ignores, so that gets a repository of its own.
    if is_new := not _under_git(root) or (not (root / ".git").exists() and _ignored_by_git(root)):
        _call(root, "git", "init", "--quiet")
    if not (root / ".dvc").exists():
        _call(root, "dvc", "init", *([] if (root / ".git").exists() else ["--subdir"]))
        write_text(root / ".dvc" / "config", "[core]\n    analytics = false\n    check_update = false\n")
    workspace.write_samples(replace=False)
    if not (root / DATA_FILE).exists():
        write_text(root / DATA_FILE, "outs:\n- path: data/raw\n  hash: md5\n")
        record_raw_data(workspace)
    if is_new:
        _first_commit(root, PARAMS_FILE, DEPLOYMENTS_FILE, PIPELINE_FILE, DATA_FILE, ".gitignore", ".dvc")
    return workspace


def _first_commit(root: Path, *files: str) -> None:
    """`dvc exp run` needs one to start from. It is Ratchet's, so it needs neither the user's name nor their key."""
    _call(root, "git", "add", "--", *files)
    author = ("-c", "user.name=Ratchet", "-c", "user.email=ratchet@localhost", "-c", "commit.gpgsign=false")
    _call(root, "git", *author, "commit", "--quiet", "--message", "Start a Ratchet workspace")


def _ignore(file: Path) -> None:
    lines = read_text(file).splitlines() if file.exists() else []
    if missing := [line for line in _IGNORED if line not in lines]:
        write_text(file, "".join(f"{line}\n" for line in (*lines, *missing)))


def record_raw_data(workspace: Workspace) -> None:
    """Bring data.dvc up to date with data/raw, where the workspace is under git and DVC."""
    if _under_dvc(workspace.root) and (workspace.root / DATA_FILE).is_file():
        with FileLock(workspace.private / "dvc.lock"):
            _call(workspace.root, "dvc", "commit", "--force", DATA_FILE)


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
            _call(root, "dvc", "add", *new, failure=OutageError)
        if push and _has_remote(root):
            _call(root, "dvc", "push", *pointers.values(), failure=OutageError)
        elif push:
            progress.say(f"DVC has no default remote, so the files in {PUBLISHED} are on this disk only.")
    return [root / pointer for pointer in pointers.values()]


def _has_remote(root: Path) -> bool:
    from dvc.config import Config

    return bool(Config(str(root / ".dvc")).get("core", {}).get("remote"))
