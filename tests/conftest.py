import os
import subprocess
from functools import cache
from pathlib import Path
from unittest import mock

import pytest

from ratchet.common.process_setup import take_over_process

os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
# Tests make their own servers, and must never write to the user's.
for variable in (
    *("PREFECT_API_URL", "PREFECT_API_KEY", "RATCHET_STORE_URL"),
    *("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "MLFLOW_EXPERIMENT_NAME"),
):
    os.environ.pop(variable, None)
# Several tests run at once, so more threads would only wait for a core, and spin while they do.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
take_over_process()
# No test's JVM lives long enough to repay Java's optimising compiler.
os.environ.setdefault("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1")
# For the sitecustomize of the programs that the tests start.
_search_path = (os.environ.get("PYTHONPATH"), str(Path(__file__).with_name("startup")))
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, _search_path))

# The fixtures import what they need, since xdist's first process runs no test and the others wait until it is ready.
pytest_plugins = ["tests.scheduling"]


@pytest.fixture(scope="session", autouse=True)
def migrated_mlflow(tmp_path_factory):
    """In this process, a workspace's MLflow database starts as a copy of an empty one. A command's starts from nothing.

    Replaying MLflow's migrations is a third of a tiny run.
    """
    from mlflow import MlflowClient
    from sqlalchemy import make_url

    @cache
    def empty():
        file = tmp_path_factory.mktemp("mlflow") / "empty.db"
        MlflowClient(f"sqlite:///{file}").search_experiments()
        return file.read_bytes()

    def client(uri, **options):
        if uri.startswith("sqlite:") and not (database := Path(make_url(uri).database)).exists():
            database.write_bytes(empty())
        return MlflowClient(uri, **options)

    with mock.patch("ratchet.tasks.tracking.tracker.MlflowClient", client):
        yield


@pytest.fixture
def migrated_prefect(tmp_path_factory, monkeypatch):
    """Each command still starts its own Prefect server, but on a database that this process's tests use in turn."""
    (home := tmp_path_factory.getbasetemp() / "prefect").mkdir(exist_ok=True)
    monkeypatch.setenv("PREFECT_HOME", str(home))


@pytest.fixture(scope="session")
def archives(pytestconfig):
    folder = Path(os.environ.get("RATCHET_TEST_DATA", pytestconfig.rootpath.parent / "shared" / "data")).resolve()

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
        # Python's tarfile takes several times as long over ALFWorld's thousands of files.
        subprocess.run(["tar", "-xf", archive, "--no-same-owner", "-C", folder], check=True)
        return folder / name

    return unpacked


@pytest.fixture(scope="session")
def samples(tmp_path_factory):
    """The folder of all sample data."""
    from ratchet.config.workspace import Workspace

    workspace = Workspace(tmp_path_factory.mktemp("samples"))
    workspace.write_samples(replace=False)
    return workspace.raw_data / "sample"


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    from ratchet.storage.store import Store

    return Store(tmp_path_factory.mktemp("store"))


@pytest.fixture
def open_env(store, request):
    """Opens an environment on a folder, by default its sample, and closes it after the test."""
    from ratchet.envs.data import DataFolder
    from ratchet.envs.registry import environment_class

    def opened(name, folder=None, **settings):
        folder = folder or request.getfixturevalue("samples") / name
        cls = environment_class(name)
        env = cls(cls.Settings(**settings), DataFolder(folder, "custom", store))
        request.addfinalizer(env.close)
        return env

    return opened


@pytest.fixture
def workspace(tmp_path):
    from tests.helpers import make_workspace

    return make_workspace(tmp_path / "my wörk space")


@pytest.fixture
def policy():
    from tests.helpers import tiny_policy

    return tiny_policy()
