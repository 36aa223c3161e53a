import subprocess

import pytest

from ratchet.common.errors import RatchetError
from ratchet.config.workspace import Workspace
from ratchet.tasks.tracking.versioning import record_raw_data
from tests.helpers import put_under_dvc


@pytest.mark.parametrize(("folder", "has_its_own"), [("kept/work", False), ("scratch/work", True)])
def test_a_workspace_uses_the_repository_around_it_unless_that_ignores_it(tmp_path, folder, has_its_own):
    subprocess.run(["git", "init", "--quiet"], cwd=tmp_path, check=True)
    (tmp_path / ".gitignore").write_text("/scratch/\n")
    root = put_under_dvc(Workspace(tmp_path / folder)).root
    assert ((root / ".git").exists(), "md5:" in (root / "data.dvc").read_text()) == (has_its_own, True)


def test_when_dvc_fails_the_message_has_its_reason(tmp_path):
    workspace = put_under_dvc(Workspace(tmp_path / "work"))
    (workspace.root / "data.dvc").write_text("outs: 3\n")
    with pytest.raises(RatchetError, match="validation failed"):
        record_raw_data(workspace)
