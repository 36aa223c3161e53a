"""What a run used, as MLflow tags: the git commit, and the hashes under which DVC keeps the data."""

import shutil
import subprocess
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path

from dvc.repo import Repo
from dvc_data.hashfile.build import build
from dvc_data.hashfile.db.local import LocalHashFileDB

from ratchet.common.progress import Progress
from ratchet.config.layers import read_layer
from ratchet.config.workspace import Workspace
from ratchet.tasks.tracking.versioning import DATA_FILE


def dvc_hashes(workspace: Workspace, paths: Mapping[str, Path | None]) -> dict[str, str]:
    """Compute DVC's hash of each file or folder as it is now, whether or not DVC tracks it yet."""
    with Repo(str(workspace.root), uninitialized=True) as repo:
        # A workspace that is not under DVC has no cache. A stand-in will do, since a dry run writes nothing.
        cache = repo.cache.local or LocalHashFileDB(repo.fs, str(workspace.private))

        def md5(path: Path) -> str:
            *_, built = build(cache, str(path), repo.fs, "md5", dry_run=True, ignore=repo.dvcignore)
            return str(built.hash_info.value)

        return {f"dvc.{name}": md5(path) for name, path in paths.items() if path and path.exists()}


def source_tags(workspace: Workspace, progress: Progress) -> dict[str, str]:
    tags = {"ratchet.version": version("ratchet-rl")} | dvc_hashes(workspace, {"data": workspace.raw_data})
    if commit := _git(workspace.root, "rev-parse", "--verify", "--quiet", "HEAD"):
        changed = _git(workspace.root, "status", "--porcelain", "--untracked-files=no")
        tags |= {"mlflow.source.git.commit": commit, "mlflow.source.git.dirty": str(bool(changed)).lower()}
    if "dvc.data" in tags and (pointer := workspace.root / DATA_FILE).is_file():
        recorded = [out.get("md5") for out in read_layer(pointer).get("outs", ())]
        if tags["dvc.data"] not in recorded:
            progress.say(f"data/raw is not what {DATA_FILE} records. `dvc commit {DATA_FILE}` keeps this version.")
    return tags


def _git(root: Path, *arguments: str) -> str:
    if not shutil.which("git"):
        return ""
    command = ["git", "--no-optional-locks", *arguments]
    return subprocess.run(
        command, cwd=root, capture_output=True, text=True, errors="replace", check=False
    ).stdout.strip()
