import json

import mlflow
import pandas as pd
import pytest
from mlflow.pyfunc import scoring_server

from ratchet.agent import Agent
from ratchet.tasks.tracking.tracker import Tracker
from tests.helpers import doors
from tests.serving.test_endpoint import ASKED

pytestmark = pytest.mark.xdist_group("serving")


@pytest.fixture
def load(home, monkeypatch):
    monkeypatch.chdir(home.root)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", Tracker(home).client.tracking_uri)
    return lambda name: mlflow.pyfunc.load_model(f"models:/{name}/1")


def content(completion):
    return completion["choices"][0]["message"]["content"]


def test_mlflow_loads_the_agent_with_its_prompts_and_takes_requests_in_each_of_its_forms(load):
    model = load("adder")
    with Agent("sums") as agent:
        wanted = agent.reply(ASKED)["content"]
    assert content(model.predict({"messages": ASKED})) == wanted
    rows = pd.DataFrame([{"messages": ASKED, "temperature": 1.0, "seed": 3}, {"messages": ASKED}])
    assert [content(one) == wanted for one in model.predict(rows)] == [False, True]
    body = json.dumps({"messages": ASKED, "max_completion_tokens": 2, "temperature": 1e-40, "stop": "never"})
    served = scoring_server.invocations(body, "application/json", model, model.metadata.get_input_schema())
    assert json.loads(served.response)["usage"]["completion_tokens"] == 2
    assert model.metadata.get_input_schema().required_input_names() == ["messages"]


def test_an_agent_of_steps_acts_and_the_requirements_name_where_ratchet_came_from(load):
    env = doors()
    session = env.start(env.tasks("test")[0])
    seen = {"role": "user", "content": session.observation.text, "actions": list(session.observation.actions)}
    assert content(load("ratchet").predict({"messages": [seen], "goal": session.goal})) in seen["actions"]
    with open(mlflow.pyfunc.get_model_dependencies("models:/ratchet/1")) as needs:  # noqa: PTH123
        assert needs.readline().startswith("ratchet-rl @ file://")
