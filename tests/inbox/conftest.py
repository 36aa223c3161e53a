import shutil

import pytest

from ratchet.tasks.graph.runner import Runner
from ratchet.tasks.inbox.learning import Learning
from ratchet.tasks.tracking.registry import Registry
from ratchet.tasks.tracking.tracker import Tracker
from tests.helpers import Noted, run_plainly
from tests.inbox.colours import colour_workspace


@pytest.fixture(scope="package")
def first_champion(tmp_path_factory):
    workspace = colour_workspace(tmp_path_factory.mktemp("inbox") / "my wörk space")
    # Learning needs only the registry's copy of the champion.
    shutil.rmtree(run_plainly(workspace).folder.path)
    return workspace


@pytest.fixture
def registry(first_champion):
    return Registry(Tracker(first_champion).client, first_champion, "colours")


@pytest.fixture
def home(first_champion, registry):
    """Version 1 is its champion, and it has received nothing."""
    for folder in ("inbox", "data/received"):
        shutil.rmtree(first_champion.root / folder, ignore_errors=True)
    registry.use(registry.find("1"), "a test")
    return first_champion


@pytest.fixture
def said():
    return Noted()


@pytest.fixture
def learn(home, said):
    return lambda *settings, least=50: Learning(Runner(home, said), "laptop", settings).learn_from("inbox", least)
