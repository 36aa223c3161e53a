import pytest

from tests.helpers import ratchet

pytestmark = pytest.mark.slow
FLAKY = """
from pathlib import Path
from colour_doors import ColourDoors
from ratchet.common.errors import OutageError

class Flaky(ColourDoors):
    def expert(self, task):
        if not Path("recovered").exists():
            Path("recovered").touch()
            raise OutageError("The server is away.")
        return super().expert(task)
"""


def test_a_step_is_tried_again_after_an_outage(workspace, servers):
    (workspace.root / "flaky.py").write_text(FLAKY)
    variables = {"PREFECT_API_URL": servers["PREFECT_API_URL"]}
    shown = ratchet("run", "--set", "stages=[{env: 'flaky:Flaky'}]", cwd=workspace.root, env=variables).stdout
    assert shown.count("Trying again to demonstrate flaky:Flaky, after: The server is away.") == 1
