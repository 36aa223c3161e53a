from contextlib import ExitStack, chdir, closing

import openai
import pytest

from ratchet.agent import Agent
from ratchet.envs.chat.endpoint import LoopbackServer
from ratchet.storage.files import write_json
from ratchet.tasks.serving.following import Follower
from ratchet.tasks.serving.http import Admission, Endpoint
from tests.chat.scripted import SUMS, write_rows
from tests.helpers import door_stages, make_workspace, run_plainly
from tests.models.tiny_models import save_model

SKILL = {"id": "read", "type": "general", "title": "Read", "principle": "Read the note.", "when_to_apply": "Always."}
SKILLS = "method.skills={kind: static, bank: bank.json}"
CHAT_PROFILE = """
model: {name: tiny, device: cpu, threads: 1, sampler_width: 8}
prompt: {max_reply_tokens: 40, max_prompt_tokens: 2000}
envs: {sums: {use: dataset, file: sums.jsonl, system: "You add numbers."}}
method: {retention: {kind: none}}
train: {steps: 1, tasks: 2, group_size: 2, validate_every: null}
stages: [{env: sums}]
probes: [{kind: own_text, samples: 0}]
evaluation: {temperature: 0}
registry: {name: adder}
"""


@pytest.fixture(scope="package")
def trained(tmp_path_factory):
    workspace = make_workspace(tmp_path_factory.mktemp("serving") / "my wörk space")
    write_json(workspace.root / "bank.json", {"version": 1, "skills": [SKILL]})
    run_plainly(workspace, "train={steps: 8, learning_rate: 2.0e-3}", door_stages("a", "b"), SKILLS, name="doors")
    save_model(workspace.root / "tiny", max_position_embeddings=4096)
    write_rows(workspace.root / "sums.jsonl", SUMS)
    (workspace.root / "params.yaml").write_text(CHAT_PROFILE)
    run_plainly(workspace, SKILLS, name="sums")
    with chdir(workspace.root), Agent("sums") as agent:
        played = [agent.play("sums", agent.tasks("sums")[0])]
    (workspace.root / "sums.jsonl").unlink()
    return workspace, played


@pytest.fixture
def home(trained):
    """Its run `doors` has two registered stages, and the run `sums` has lost its rows since it was trained."""
    return trained[0]


@pytest.fixture
def evaluated_sums(trained):
    return trained[1]


@pytest.fixture
def serve(home, monkeypatch):
    """Gives OpenAI's client for a source that is served from this process."""
    monkeypatch.chdir(home.root)
    with ExitStack() as opened:

        def start(source, key=None, most_requests=256, say=print, recorder=None):
            follower = opened.enter_context(closing(Follower(source, home, {}, None, say, seconds=0.05)))
            app = Endpoint(follower, Admission(key, 20_000, most_requests), say, recorder).app
            url = opened.enter_context(closing(LoopbackServer(app))).url
            direct = openai.DefaultHttpxClient(trust_env=False)
            client = openai.OpenAI(base_url=f"{url}/v1", api_key=key or "none", max_retries=0, http_client=direct)
            return opened.enter_context(client)

        yield start
