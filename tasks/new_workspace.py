"""`ratchet init`: a new workspace under git and DVC."""

import shutil
import subprocess
from pathlib import Path

from ratchet.common.errors import RatchetError
from ratchet.config.loading import DEFAULT_PROFILE, PARAMS_FILE, PARAMS_TEMPLATE
from ratchet.config.workspace import Workspace
from ratchet.storage.files import read_text, write_text
from ratchet.tasks.graph.dvc_yaml import PIPELINE_FILE, write_pipeline
from ratchet.tasks.tracking.versioning import DATA_FILE, DEPLOYMENTS_FILE, record_raw_data, run_tool, under_git

_IGNORED = ("/.ratchet/", "/runs/", "/outputs/", "/dvc_plots/", "/data/raw/", "/inbox/", "__pycache__/")


def create_workspace(folder: Path) -> Workspace:
    """Add what is missing, and overwrite nothing."""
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
    if is_new := not under_git(root) or (not (root / ".git").exists() and _ignored_by_git(root)):
        run_tool(root, "git", "init", "--quiet")
    if not (root / ".dvc").exists():
        run_tool(root, "dvc", "init", *([] if (root / ".git").exists() else ["--subdir"]))
        write_text(root / ".dvc" / "config", "[core]\n    analytics = false\n    check_update = false\n")
    workspace.write_samples(replace=False)
    if not (root / DATA_FILE).exists():
        write_text(root / DATA_FILE, "outs:\n- path: data/raw\n  hash: md5\n")
        record_raw_data(workspace)
    if is_new:
        _first_commit(root, PARAMS_FILE, DEPLOYMENTS_FILE, PIPELINE_FILE, DATA_FILE, ".gitignore", ".dvc")
    return workspace


def _first_commit(root: Path, *files: str) -> None:
    """`dvc exp run` needs a commit to start from. This one needs neither the user's name nor their key."""
    run_tool(root, "git", "add", "--", *files)
    author = ("-c", "user.name=Ratchet", "-c", "user.email=ratchet@localhost", "-c", "commit.gpgsign=false")
    run_tool(root, "git", *author, "commit", "--quiet", "--message", "Start a Ratchet workspace")


def _ignore(file: Path) -> None:
    lines = read_text(file).splitlines() if file.exists() else []
    if missing := [line for line in _IGNORED if line not in lines]:
        write_text(file, "".join(f"{line}\n" for line in (*lines, *missing)))


def _ignored_by_git(root: Path) -> bool:
    return not subprocess.run(["git", "check-ignore", "."], cwd=root, capture_output=True, check=False).returncode
