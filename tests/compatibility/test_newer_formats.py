"""What a later release stored is refused by name, and left as it was."""

import re
import shutil

import pytest
import torch
from pydantic import TypeAdapter

from ratchet.common.errors import RatchetError
from ratchet.config.loading import load_config
from ratchet.judges.labelled import read_labelled
from ratchet.models.learning.state_files import read_state
from ratchet.models.loading.adapter_base import base_of
from ratchet.probes.readings import read_readings
from ratchet.results.arm_lookup import study_arms
from ratchet.results.branching import plan_run
from ratchet.results.history import read_history
from ratchet.results.outcomes import read_outcomes
from ratchet.results.own_files import read_own_files
from ratchet.results.recording import read_training_episodes
from ratchet.results.run_folder import open_run
from ratchet.results.summary import Summary
from ratchet.skills.bank import Decision
from ratchet.skills.formats import read_bank
from ratchet.storage.files import read_model, read_records
from ratchet.storage.versions import VERSIONS
from ratchet.tasks.agents.snapshot import Snapshot
from ratchet.tasks.agents.stored_agent import StoredAgent
from ratchet.tasks.checks.data_checks import findings
from ratchet.training.checkpoints import Checkpoints
from ratchet.training.demonstrations import read_demonstrations
from ratchet.training.evaluation import Evaluation
from tests.compatibility.stored import FIXTURES, PLACES, download, has, imported_shop, place, stopped_run

VERSION = re.compile(r'(version"?: ?)(\d+)')


def run_again(old, path):
    with open_run(old, path.relative_to(old.root / "runs").parts[0], {}):
        pass


def resume(old, path):
    with stopped_run(old):
        pass


def go_on_from(old, path):
    plan_run(old.root, "laptop", ["stages.0.name=next"], "stopped/first")


def take_from_the_store(old, path):
    shutil.copytree(path.parent, old.store.path("copy"))
    old.store.get("copy", pytest.fail)


def fetch_into_the_store(old, path):
    old.store.get("fetched", lambda folder: shutil.copy(path, folder))


OPENERS = {
    "params.yaml": [lambda old, path: load_config(old.root)],
    "imported.json": [lambda old, path: imported_shop(old), lambda old, path: old.import_data("webshop", path.parent)],
    "demonstrations.jsonl": [lambda old, path: read_demonstrations(path)],
    "labels.jsonl": [lambda old, path: read_labelled(path)],
    "run.json": [run_again, go_on_from],
    ".trained.json": [run_again],
    "metrics.json": [run_again, lambda old, path: read_model(path, Summary)],
    "sweep.json": [run_again],
    "study.json": [run_again, lambda old, path: study_arms(path.parent)],
    "result.json": [
        *(run_again, go_on_from, take_from_the_store, fetch_into_the_store),
        lambda old, path: Snapshot.of(path.parent),
    ],
    "episodes.jsonl": [run_again, lambda old, path: read_outcomes(path.parent)],
    "training-episodes.jsonl": [run_again, go_on_from, lambda old, path: read_training_episodes(path.parent)],
    "history.jsonl": [run_again, go_on_from, lambda old, path: read_history(path.parent)],
    "lifecycle.jsonl": [run_again, go_on_from, lambda old, path: list(read_records(path, TypeAdapter(Decision)))],
    "memory.json": [run_again, go_on_from, lambda old, path: Snapshot("", memory=path).read_memory()],
    "probes.json": [
        lambda old, path: read_readings(path.parent),
        lambda old, path: StoredAgent.of_run(path.parents[1]),
    ],
    "own-files.json": [lambda old, path: read_own_files(path.parent)],
    "skills.json": [run_again, go_on_from, lambda old, path: read_bank(path)],
    "evaluation.json": [lambda old, path: read_model(path, Evaluation)],
    "checks.json": [lambda old, path: findings(path.parent)],
    "agent.json": [lambda old, path: StoredAgent.of(path.parent)],
    "base.json": [lambda old, path: base_of(path.parent)],
    "checkpoint": [resume, lambda old, path: Checkpoints(path.parent.parent).load(None, pytest.fail)],
    "learner.pt": [lambda old, path: read_state(path)],
    "shared store": [lambda old, path: download(old, old.root / "fetched")],
}


def version_of(path):
    if path.suffix == ".pt":
        return torch.load(path, weights_only=True)["version"]
    return int(VERSION.search(path.read_text())[2])


def make_newer(path, version):
    """With a field of its own too, which must not be what the message is about."""
    if path.suffix == ".pt":
        torch.save({"version": version, "novel": []}, path)
    else:
        novel = "\nnovel: []" if path.suffix == ".yaml" else ', "novel": []'
        path.write_text(VERSION.sub(lambda found: f"{found[1]}{version}{novel}", path.read_text(), count=1))


def test_every_format_has_a_fixture_of_its_present_version():
    assert PLACES.keys() == OPENERS.keys() == VERSIONS.keys()
    folders = list(FIXTURES.glob("*/"))
    newest = {name: max(version_of(place(one, name)) for one in folders if has(one, name)) for name in VERSIONS}
    assert newest == VERSIONS, "Add a fixture, as CONTRIBUTING.md says."


@pytest.mark.parametrize("name", VERSIONS)
def test_a_newer_version_is_refused_and_left_unchanged(old, name):
    if not has(old.root, name):
        pytest.skip("The format is newer than this fixture.")
    path, supported = place(old.root, name), VERSIONS[name]
    make_newer(path, supported + 1)
    # A run records its settings anew before it looks for its checkpoint.
    kept = [file for file in old.root.rglob("*") if file.is_file() and (name, file.name) != ("checkpoint", "run.json")]
    before = [file.read_bytes() for file in kept]
    for opener in OPENERS[name]:
        with pytest.raises(RatchetError, match=f"version {supported + 1}, .* up to {supported}. Upgrade") as refusal:
            opener(old, path)
        assert path.name in str(refusal.value) or str(path.parent) in str(refusal.value)
        assert [file.read_bytes() for file in kept] == before


def test_a_newer_profile_is_refused(old):
    (old.root / "profiles/later.yaml").write_text(f"version: {VERSIONS['params.yaml'] + 1}\nnovel: 1\n")
    with pytest.raises(RatchetError, match=r"later\.yaml has format version"):
        load_config(old.root, "later")


def test_a_damaged_file_that_a_run_writes_anew_does_not_stop_it(old):
    (old.root / "runs/stopped/metrics.json").write_text('{"version": ')
    with stopped_run(old) as run:
        assert run.kept == ["base", "first"]
