import json
import os
import re
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock

import torch

from examples.colour_doors import ColourDoors
from ratchet.common.progress import Activity, Progress
from ratchet.config.loading import load_config
from ratchet.config.model import ModelSettings
from ratchet.config.workspace import Workspace
from ratchet.envs import EnvSettings
from ratchet.methods.settings import MethodSettings
from ratchet.models.learning.learner import TorchLearner
from ratchet.models.pocket.architecture import new_pocket
from ratchet.models.sampling.sampler import TorchSampler
from ratchet.prompts.settings import PromptSettings
from ratchet.results.branching import plan_run
from ratchet.storage import store
from ratchet.tasks.experiments.study import conclude_study, run_method, started_study
from ratchet.tasks.graph.execute import execute
from ratchet.tasks.graph.results import Results
from ratchet.tasks.graph.runner import Runner
from ratchet.tasks.graph.wiring import Graph
from ratchet.tasks.new_workspace import create_workspace
from ratchet.tasks.observers.tracking import Tracking
from ratchet.tasks.observers.usual import usual_observers
from ratchet.tasks.runtime.runtime import Runtime
from ratchet.training import demonstrations
from ratchet.training.rollout import PromptedPolicy
from ratchet.training.settings import TrainSettings
from ratchet.training.stage import Stage

REPOSITORY = Path(__file__).parent.parent
RATCHET = Path(sys.executable).with_name("ratchet")
POCKET_PROMPT = PromptSettings(context="transcript", actions="choice", wording="brief", max_reply_tokens=12)
DOORS = "colour_doors:ColourDoors"
DOORS_PARAMS = f"""
model:
  pocket:
    episodes: {{alfworld: 0, webshop: 0, scienceworld: 0, "{DOORS}": 8}}
    width: 32
train: {{steps: 4, tasks: 4}}
envs:
  "{DOORS}": {{max_turns: 3}}
stages: [{{env: "{DOORS}"}}]
"""
TEXTS = ["Leave by the right door. There is a note, and four doors. The note says read note open red green blue yellow"]


def make_workspace(root):
    """One whose only environment is the worked example, so that its runs take seconds."""
    root.mkdir(parents=True)
    shutil.copy(REPOSITORY / "examples" / "colour_doors.py", root)
    (root / "params.yaml").write_text(DOORS_PARAMS)
    return Workspace(root)


def tiny_policy(seed=0, **settings):
    return new_pocket(TEXTS * 3, ModelSettings(device="cpu", threads=1, pocket={"width": 32}, **settings), seed)


def doors(cls=ColourDoors, **settings):
    return cls(EnvSettings(**{"max_turns": 3} | settings), None)


def agent_of(policy, prompt=POCKET_PROMPT):
    return PromptedPolicy(policy.codec, TorchSampler(policy), prompt)


def stage_of(policy, env=None, method=None, prompt=POCKET_PROMPT, cache=None, **train):
    env = env or doors()
    return Stage(
        name="stage",
        seed=0,
        settings=TrainSettings(**{"steps": 4, "tasks": 8, "group_size": 3, "learning_rate": 1e-3} | train),
        env_name="doors",
        env=env,
        agent=agent_of(policy, prompt),
        learner=TorchLearner(policy),
        demonstrations={one.task: one for one in demonstrations.collect(env)},
        kinds=MethodSettings(**method or {}).build(),
        cache=cache,
    )


def weights_of(policy):
    return torch.cat([weight.detach().flatten() for weight in policy.trainable().values()])


def ratchet(*arguments, cwd, expect=0, program=RATCHET, env=None, stdin=""):
    finished = subprocess.run(
        [program, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | (env or {}),
        input=stdin,
        capture_output=True,
        text=True,
    )
    assert finished.returncode == expect, finished.stdout + finished.stderr
    assert "Traceback" not in finished.stderr
    return finished


@contextmanager
def serving(respond, host="127.0.0.1"):
    """On loopback. `respond(request)` returns JSON data or (status, headers, body), or writes and returns None."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
            requests.append(self)
            answer = respond(self)
            if answer is not None:
                status, headers, body = answer if isinstance(answer, tuple) else (200, {}, json.dumps(answer).encode())
                self.send_response(status)
                for name, value in ({"Content-Length": len(body)} | headers).items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(body)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((host, 0), Handler) as server:
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://{host}:{server.server_port}", requests
        finally:
            server.shutdown()


def completion(content):
    """As an OpenAI-compatible server answers."""
    return {"choices": [{"message": {"content": content if isinstance(content, str) else json.dumps(content)}}]}


def run_plainly(workspace, *settings, name=None, origin=None, profile="laptop", progress=None):
    """A whole run in this process: all that the flow does, without Prefect."""
    plan, tracking = plan_run(workspace.root, profile, settings, origin, name), Tracking()
    run = execute(plan, Runner(workspace, progress), usual_observers(tracking))
    run.tracked = tracking.tracked
    return run


@contextmanager
def opened_graph(workspace, *settings, profile="laptop", progress=None):
    """For asking for single nodes, outside any run."""
    config = load_config(workspace.root, profile, settings)
    with Runtime(workspace, config, progress) as runtime:
        yield Graph(config), Results(runtime, Runner(workspace, progress))


def trained_stage(workspace, *settings, on_step=lambda history: None, **options):
    """The result of the last stage, outside any run."""
    with opened_graph(workspace, *settings, **options) as (graph, results):
        return results.folder(replace(graph.stages[-1], on_step=on_step, on_checkpoint=results.runner.share_checkpoint))


def study_plainly(workspace, *settings, name=None, methods=(), progress=None):
    """A whole study in this process, without Prefect. Returns its comparison."""
    runner = Runner(workspace, progress)
    with started_study(runner, "laptop", name, settings, methods) as (started, tracked):
        study = started.study()
        runs = [(method, seed) for seed in study.seeds for method in study.methods]
        failures = [run_method(started, *run, runner) for run in runs]
        return conclude_study(started, tracked, list(filter(None, failures)))


class Noted(Progress, Activity):
    """Keeps the titles of the work that was really done, the steps that were trained, and what was said."""

    def __init__(self):
        self.titles, self.steps, self.said = [], [], []

    def activity(self, title, total):
        self.titles.append(title)
        return nullcontext(self)

    def update(self, done, note):
        self.steps.append(done)

    def say(self, message):
        self.said.append(message)

    def trained(self):
        return [title.removeprefix("Training: ") for title in self.titles if title.startswith("Training")]


class Stopping(Noted):
    """Stops the run after a step of a stage, with nothing saved for the purpose."""

    def __init__(self, stage, step):
        super().__init__()
        self._at = (stage, step)

    def update(self, done, note):
        super().update(done, note)
        if (self.trained()[-1], done) == self._at:
            raise KeyboardInterrupt


def upgrade(monkeypatch, release="new"):
    digest = store._code_digest
    monkeypatch.setattr(store, "_code_digest", lambda part: digest(part) + release)


def code_blocks(page, *languages):
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [code for language, code in blocks if language in languages]


def door_stages(*names):
    return "stages=" + json.dumps([{"env": DOORS, "name": name} for name in names])


def git(*arguments, cwd):
    return ratchet("-c", "user.name=t", "-c", "user.email=t@example.com", *arguments, cwd=cwd, program="git").stdout


def dvc(*arguments, cwd, env=None, expect=0):
    variables = {"PATH": f"{RATCHET.parent}{os.pathsep}{os.environ['PATH']}"} | (env or {})
    return ratchet(*arguments, cwd=cwd, program=RATCHET.with_name("dvc"), env=variables, expect=expect)


def put_under_dvc(workspace):
    """As `ratchet init` does, without the seconds that the sample data takes."""
    (workspace.raw_data / "custom").mkdir(parents=True)
    (workspace.raw_data / "custom" / "note.txt").write_text("data")
    with mock.patch.object(Workspace, "write_samples"):
        return create_workspace(workspace.root)


def tracked_runs(client, kind):
    experiment = client.get_experiment_by_name("ratchet").experiment_id
    return client.search_runs([experiment], f"tags.kind = '{kind}'", order_by=["attributes.start_time"])
