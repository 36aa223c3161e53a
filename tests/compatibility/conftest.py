import shutil

import pytest

from ratchet.config.workspace import Workspace
from tests.compatibility.stored import FIXTURES


@pytest.fixture(params=sorted(folder.name for folder in FIXTURES.glob("*/")))
def old(request, tmp_path):
    """A copy of a workspace that an earlier release left."""
    return Workspace(shutil.copytree(FIXTURES / request.param, tmp_path / "my wörk space"))
