import httpx
import pytest

from tests.helpers import make_workspace, put_under_dvc
from tests.services import running_services


@pytest.fixture(scope="package")
def home(tmp_path_factory):
    """The worker's workspace."""
    return put_under_dvc(make_workspace(tmp_path_factory.mktemp("servers") / "my wörk space"))


@pytest.fixture(scope="package")
def servers(home):
    with running_services(home.root) as variables:
        yield variables


@pytest.fixture(scope="package")
def prefect(servers):
    with httpx.Client(base_url=servers["PREFECT_API_URL"], timeout=60, trust_env=False) as client:
        yield lambda path, body=None: client.post(path, json={} if body is None else body).raise_for_status().json()
