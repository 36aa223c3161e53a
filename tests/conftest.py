import os
import shutil
from functools import cache
from pathlib import Path

import pytest
from xdist.scheduler import LoadFileScheduling

from ratchet.common.process_setup import take_over_process

os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
# Tests make their own servers, and must never write to the user's.
for variable in (
    *("PREFECT_API_URL", "PREFECT_API_KEY", "RATCHET_STORE_URL"),
    *("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "MLFLOW_EXPERIMENT_NAME"),
):
    os.environ.pop(variable, None)
take_over_process()
# Several tests run at once, and torch's threads would spin while they wait for a core.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

from ratchet.config.workspace import Workspace  # noqa: E402
from ratchet.envs.data import DataFolder  # noqa: E402
from ratchet.envs.registry import environment_class  # noqa: E402
from ratchet.storage.store import Store  # noqa: E402
from tests.helpers import REPOSITORY, make_workspace, tiny_policy  # noqa: E402


class SharingFixtures(LoadFileScheduling):
    """Keeps a file's tests in one process, since they share their runs, and likewise all that share the servers."""

    def _split_scope(self, nodeid):
        return "servers" if nodeid.startswith("tests/servers/") else super()._split_scope(nodeid)


def pytest_xdist_make_scheduler(config, log):
    return SharingFixtures(config, log)


@pytest.fixture(scope="session")
def archives():
    folder = Path(os.environ.get("RATCHET_TEST_DATA", REPOSITORY.parent / "shared" / "data")).resolve()

    def find(name):
        if not (folder / f"{name}.tar.xz").is_file():
            missing = pytest.fail if os.environ.get("RATCHET_REQUIRE_TEST_DATA") else pytest.skip
            missing(f"needs {name}.tar.xz in RATCHET_TEST_DATA ({folder})")
        return folder / f"{name}.tar.xz"

    return find


@pytest.fixture(scope="session")
def official(archives, tmp_path_factory):
    """Gives the unpacked folder of a benchmark's real data."""

    @cache
    def unpacked(name):
        archive, folder = archives(name), tmp_path_factory.mktemp(name)
        shutil.unpack_archive(archive, folder, filter="data")
        return folder / name

    return unpacked


@pytest.fixture(scope="session")
def samples(tmp_path_factory):
    """The folder of all sample data."""
    workspace = Workspace(tmp_path_factory.mktemp("samples"))
    workspace.write_samples(replace=False)
    return workspace.raw_data / "sample"


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    return Store(tmp_path_factory.mktemp("store"))


@pytest.fixture
def open_env(store, request):
    """Opens an environment on a folder, by default its sample, and closes it after the test."""

    def opened(name, folder=None, **settings):
        folder = folder or request.getfixturevalue("samples") / name
        cls = environment_class(name)
        env = cls(cls.Settings(**settings), DataFolder(folder, "custom", store))
        request.addfinalizer(env.close)
        return env

    return opened


@pytest.fixture
def workspace(tmp_path):
    return make_workspace(tmp_path / "my wörk space")


@pytest.fixture
def policy():
    return tiny_policy()
