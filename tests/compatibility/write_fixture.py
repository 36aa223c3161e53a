"""Writes a small workspace with every stored format: `python -m tests.compatibility.write_fixture NAME`.

It is run once for each change of a format. The workspaces that are there already are never written again.
"""

import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest import mock

import tests.conftest  # noqa: F401 (turns telemetry off, and forgets the user's servers)
from ratchet.config.workspace import Workspace
from ratchet.envs.webshop.sample import write_sample
from ratchet.judges.labelled import LabelledEpisode
from ratchet.storage import store
from ratchet.storage.files import write_json, write_jsonl
from ratchet.storage.versions import VERSIONS
from ratchet.tasks.agents.exporting import export_agent
from ratchet.tasks.agents.stored_agent import StoredAgent
from ratchet.tasks.experiments.search import Search
from ratchet.tasks.experiments.sweep import conclude_sweep, run_trial, started_sweep
from ratchet.tasks.graph.runner import Runner
from ratchet.tasks.tracking.registry import Registry
from ratchet.tasks.tracking.tracker import Tracker
from tests.compatibility.bucket import shared_store_in
from tests.compatibility.stored import FIXTURES
from tests.helpers import REPOSITORY, Stopping, run_plainly, study_plainly
from tests.models.tiny_models import save_model

PARAMS = """\
version: {version}
model:
  device: cpu
  pocket:
    episodes: {{alfworld: 0, webshop: 0, scienceworld: 0, "{env}": 8}}
    vocabulary: 300
    width: 8
    heads: 2
    layers: 1
train: {{steps: 4, tasks: 2, group_size: 3, checkpoint_every: 2, memory_rows: 2, drift_rows: 2}}
envs:
  "{env}": {{max_turns: 3, train_tasks: 8, evaluation_tasks: 4}}
  "{env}Again": {{max_turns: 3, train_tasks: 8, evaluation_tasks: 4}}
stages: [{{env: "{env}", name: first}}]
publish: {{enabled: false}}
"""
EVERY_AXIS = """\
method:
  supervision: {{kind: tsrl, source: cached}}
  credit: {{kind: value}}
  skills:
    kind: slim
    bank: bank.json
    retrieval: {{embedder: runs/adapted/base/model}}
    audit: {{every: 2, tasks: 4, pairs: 4}}
  retention: {{kind: guard}}
stages: [{{env: "{env}", name: first}}, {{env: "{env}Again", name: second}}]
registry: {{enabled: false}}
"""
SKILL = {"id": "read", "type": "general", "title": "Read first", "principle": "Read it.", "when_to_apply": "Always."}
KEPT = (
    *("*.py", "*.yaml", "*.json", "*.jsonl", "profiles/*", "bucket/**/*", "exported/*", "data/raw/official/**/*"),
    *("runs/adapted/**/*", "runs/stopped/**/*", "runs/swept/*.json", "runs/swept/*.log"),
    *("tiny/*", "runs/pinned/first/model/*"),
    *("runs/study/*.json", "runs/study/*/[mr]*.json", "runs/study/*/*/[eh]*.jsonl", ".ratchet/resume/stage-*/**/*"),
)


def new_workspace(root, module):
    (root / "data" / "raw" / "sample" / "skills").mkdir(parents=True)
    (root / "profiles").mkdir()
    example = (REPOSITORY / "examples" / "colour_doors.py").read_text().partition('"""\n')[2]
    title = '"""A user\'s environment. The runs beside it record its digest, so it cannot be edited."""\n'
    (root / f"{module}.py").write_text(f"{title}{example}\n\nclass ColourDoorsAgain(ColourDoors): ...\n")
    env = f"{module}:ColourDoors"
    (root / "params.yaml").write_text(PARAMS.format(env=env, version=VERSIONS["params.yaml"]))
    (root / "profiles" / "every-axis.yaml").write_text(EVERY_AXIS.format(env=env))
    write_json(root / "bank.json", {"version": VERSIONS["skills.json"], "skills": [SKILL]})
    write_jsonl(root / "labels.jsonl", [LabelledEpisode(env=env, task="0", turns=[("read note", "exploration")])])
    return Workspace(root)


def finish_a_run(workspace):
    """With LoRA. Returns the small results, each under a name that does not change with the code."""
    settings = ("model.lora={rank: 1, targets: [q_proj]}", "probes=[{kind: own_text, samples: 2, tokens: 8}]")
    run = run_plainly(workspace, *settings, name="adapted")
    registry = Registry(Tracker(workspace).client, workspace, run.config.registry.name)
    shutil.copy(registry.download(registry.champion()) / "agent.json", workspace.root)
    export_agent(StoredAgent.of_run(run.folder.path), workspace.root / "exported", workspace.root)
    return {
        "demonstrations": run.results.folder(run.graph.checks.demonstrations[0]),
        "checks": run.results.folder(run.graph.checks),
        "evaluation": run.results.folder(run.graph.evaluation(1, run.config.columns[0])),
    }


def adapt_a_folder(workspace):
    """An adapter whose base is a folder of the workspace."""
    save_model(workspace.root / "tiny", hidden_size=4, intermediate_size=4, num_hidden_layers=1)
    model = "model={name: tiny, lora: {rank: 1, targets: [q_proj]}}"
    brief = ("prompt.max_reply_tokens=2", "train.steps=1", "probes=[{kind: own_text, samples: 0}]")
    run_plainly(workspace, model, *brief, "method.retention.kind=none", "registry.enabled=false", name="pinned")
    # The folder is about to vanish, and its name is this machine's.
    config = workspace.root / "runs/pinned/first/model/adapter_config.json"
    config.write_text(config.read_text().replace(str(workspace.root), "/workspace"))


def sweep(workspace):
    runner = Runner(workspace)
    settings = ["sweep={trials: 2, space: {method.supervision.delta: [0.0, 0.5]}}"]
    with started_sweep(runner, "laptop", "swept", settings) as (started, tracked):
        search = Search(started.folder, started.space())
        for _ in range(2):
            with search.claimed() as trial:
                run_trial(started, search, trial, runner, lambda run, number: run.train(number))
        conclude_sweep(started, search, tracked)


def import_a_shop(workspace, download):
    write_sample(download, product_count=1)
    workspace.import_data("webshop", download)


def share(result, bucket):
    bucket.mkdir()
    with shared_store_in(bucket) as shared:
        shared.upload("results/demonstrations", {path.name: path for path in result.iterdir()})


def write_fixture(name, scratch):
    workspace, destination = new_workspace(scratch / "workspace", f"doors_of_{name}"), FIXTURES / name
    results = finish_a_run(workspace)
    with suppress(KeyboardInterrupt):
        run_plainly(workspace, profile="every-axis", name="stopped", progress=Stopping("second", 2))
    adapt_a_folder(workspace)
    sweep(workspace)
    study_plainly(workspace, "study.seeds=1", name="study")
    import_a_shop(workspace, scratch / "download")
    share(results["demonstrations"], workspace.root / "bucket")

    files = {path.relative_to(workspace.root): path for pattern in KEPT for path in workspace.root.glob(pattern)}
    files |= {Path(".ratchet/store", key, path.name): path for key, at in results.items() for path in at.iterdir()}
    destination.mkdir(parents=True)
    for place, path in files.items():
        if path.is_file() and not {"data-docs", ".results"} & set(place.parts) and path.suffix != ".html":
            (destination / place).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, destination / place)


if __name__ == "__main__":
    # So that even the code that wrote it meets it as another release's work.
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(store, "_code_digest", lambda part: "earlier"):
        write_fixture(sys.argv[1], Path(folder).resolve())
