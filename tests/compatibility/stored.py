"""Where each format lies in a fixture, and the ways in which the product opens them."""

import json
from contextlib import closing, contextmanager
from pathlib import Path

from ratchet.config.loading import as_layer, env_settings, load_config
from ratchet.results.branching import Plan
from ratchet.results.run_folder import open_run
from ratchet.tasks.graph.continuation import Continuation
from ratchet.tasks.graph.results import Results
from ratchet.tasks.graph.runner import Runner
from ratchet.tasks.graph.wiring import Graph
from ratchet.tasks.runtime.identities import run_identity
from ratchet.tasks.runtime.runtime import Runtime
from tests.compatibility.bucket import shared_store_in

FIXTURES = Path(__file__).with_name("fixtures")
PLACES = {
    "params.yaml": "params.yaml",
    "imported.json": "data/raw/official/webshop/imported.json",
    "demonstrations.jsonl": ".ratchet/store/demonstrations/demonstrations.jsonl",
    "labels.jsonl": "labels.jsonl",
    "run.json": "runs/stopped/run.json",
    ".trained.json": "runs/stopped/.trained.json",
    "metrics.json": "runs/adapted/metrics.json",
    "sweep.json": "runs/swept/sweep.json",
    "study.json": "runs/study/study.json",
    "result.json": "runs/stopped/first/result.json",
    "episodes.jsonl": "runs/stopped/first/episodes.jsonl",
    "training-episodes.jsonl": "runs/stopped/first/training-episodes.jsonl",
    "history.jsonl": "runs/stopped/first/history.jsonl",
    "lifecycle.jsonl": "runs/stopped/first/lifecycle.jsonl",
    "memory.json": "runs/stopped/first/memory.json",
    "probes.json": "runs/adapted/first/probes.json",
    "own-files.json": "runs/adapted/first/own-files.json",
    "skills.json": "runs/stopped/first/skills.json",
    "evaluation.json": ".ratchet/store/evaluation/evaluation.json",
    "checks.json": ".ratchet/store/checks/checks.json",
    "agent.json": "exported/agent.json",
    "base.json": "runs/pinned/first/model/base.json",
    "checkpoint": ".ratchet/resume/*/*/manifest.json",
    "learner.pt": ".ratchet/resume/*/*/learner/learner.pt",
    "shared store": "bucket/results/demonstrations/manifest.json",
}


def place(root, name):
    [path] = root.glob(PLACES[name])
    return path


def has(root, name):
    """A fixture lacks the formats that came after it."""
    return any(root.glob(PLACES[name]))


def written(path):
    """As any program would read it, to set beside what Ratchet makes of it."""
    text = path.read_text()
    return list(map(json.loads, text.splitlines())) if path.suffix == ".jsonl" else json.loads(text)


@contextmanager
def stopped_run(workspace, *settings, progress=None):
    """What `ratchet run --profile every-axis --name stopped` does up to its training, without MLflow."""
    config = load_config(workspace.root, "every-axis", settings)
    with (
        Runtime(workspace, config, progress) as runtime,
        open_run(workspace, "stopped", run_identity(runtime), as_layer(config, workspace.root)) as folder,
    ):
        results = Results(runtime, Runner(workspace, progress))
        continuation = Continuation(Plan(config, {}, within=folder.path.parent), Graph(config), results, folder)
        continuation.begin(1)
        yield continuation


def imported_shop(workspace):
    return closing(workspace.open_environment("webshop", env_settings(workspace.root, "webshop")))


def download(workspace, folder):
    with shared_store_in(workspace.root / "bucket") as shared:
        return shared.download("results/demonstrations", folder)
