"""Keys and passwords reach no setting, message or log. A whole run is searched in tests/flows/test_end_to_end.py."""

import base64
import logging
import traceback

import pytest
from pydantic import BaseModel

from ratchet.common.credentials import without_secrets
from ratchet.common.errors import RatchetError
from ratchet.config.loading import as_layer, load_config
from ratchet.envs import downloads
from ratchet.envs.service import JsonService
from ratchet.llm.client import LlmClient, LlmError
from ratchet.llm.settings import LlmSettings
from ratchet.results.branching import plan_run
from ratchet.results.run_folder import open_run
from ratchet.tasks.agents.snapshot import Snapshot
from ratchet.tasks.agents.stored_agent import AgentRecord, StoredAgent
from tests.helpers import DOORS, door_stages, serving

SECRET = "hunter2hunter2"


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("postgresql+psycopg2://me:p@ss/w:rd@db:5432/mlflow", "postgresql+psycopg2://***@db:5432/mlflow"),
        ("See 'https://token@host/x' or ask me@host", "See 'https://***@host/x' or ask me@host"),
        ("redis://:1234@host", "redis://***@host"),
        ("s3://bucket/a?X-Amz-Signature=abc&b=1", "s3://bucket/a?X-Amz-Signature=***&b=1"),
        ("postgresql://db/mlflow?user=me&password=abc", "postgresql://db/mlflow?user=me&password=***"),
        (f"InvalidAccessKeyId: {SECRET}", "InvalidAccessKeyId: ***"),
        ("http://host?sort_key=a&max_token=5&X-Api-Key=b", "http://host?sort_key=a&max_token=5&X-Api-Key=***"),
        ("ssh://git@host/x", "ssh://git@host/x"),
        (f"Report: {__file__}", f"Report: {__file__}"),
        ("http://host:8000/@me?q=key", "http://host:8000/@me?q=key"),
    ],
)
def test_a_secret_is_masked_wherever_it_stands(monkeypatch, text, masked):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    monkeypatch.setenv("SSH_KEY", __file__)
    assert without_secrets(text) == str(RatchetError(text)) == masked


@pytest.mark.parametrize(
    "change",
    [
        f"envs.searchqa.retriever=http://me:{SECRET}@localhost/retrieve",
        f"envs.deepsearch.endpoint=http://localhost/search?api_key={SECRET}",
        f"engines.sampler={{kind: vllm, urls: ['http://{SECRET}@localhost']}}",
        f"engines.sampler={{kind: vllm, options: {{hf_token: {SECRET}}}}}",
        f"engines.ray.address=ray://me:{SECRET}@localhost",
        f"method.supervision={{source: teacher, teacher: {{url: 'http://localhost?key={SECRET}', model: m}}}}",
        f"method.supervision.teacher={{url: 'http://localhost', model: m, api_key_variable: {SECRET}}}",
        f"method.supervision.teacher={{url: 'http://localhost', model: m, api_key: {SECRET}}}",
        f"model={{password: {SECRET}, password: {SECRET}}}",
        f"model={{password: '{SECRET}}}",
    ],
)
def test_a_secret_in_the_settings_is_refused_and_not_repeated(workspace, change):
    with pytest.raises(RatchetError) as refusal:
        load_config(workspace.root, "laptop", [change])
    assert SECRET not in "".join(traceback.format_exception(refusal.value))


def test_a_logged_traceback_is_masked(caplog):
    address = f"postgresql://me:{SECRET}@db"
    try:
        raise ValueError(address)
    except ValueError:
        logging.getLogger("any.library").exception("Lost %s", address)
    assert caplog.text.count("postgresql://***@db") == 2


def test_a_server_that_quotes_the_key_does_not_get_it_shown(monkeypatch):
    monkeypatch.setenv("JUDGE", SECRET)
    with serving(lambda request: (400, {}, request.headers["Authorization"].encode())) as (url, _):
        client = LlmClient(LlmSettings(url=url, model="m", api_key_variable="JUDGE"))
        with pytest.raises(LlmError, match=r"400 Bad Request Bearer \*\*\*"):
            client.ask("", "", type("Answer", (BaseModel,), {}))


def test_a_mirrors_password_is_not_shown(tmp_path, monkeypatch):
    monkeypatch.setattr(downloads, "RETRIES", 0)
    with serving(lambda request: (404, {}, b"")) as (url, _), pytest.raises(RatchetError, match="404") as refusal:
        downloads.download("aime", tmp_path, url.replace("//", f"//me:{SECRET}@"), {})
    assert SECRET not in str(refusal.value)


def test_a_search_service_gets_its_password_from_a_netrc_file(tmp_path, monkeypatch):
    (tmp_path / "logins").write_text(f"machine 127.0.0.1 login me password {SECRET}")
    monkeypatch.setenv("NETRC", str(tmp_path / "logins"))
    with serving(lambda request: [request.headers["Authorization"]]) as (url, _):
        [sent] = JsonService(url, 5).ask(list, "GET")
    assert base64.b64decode(sent.removeprefix("Basic ")).decode() == f"me:{SECRET}"


def test_trust_is_not_taken_over_from_a_registered_model_or_another_run(workspace):
    theirs = ["model.trust_remote_code=true", "engines.sampler={kind: vllm, urls: ['http://localhost']}"]
    theirs += ["probes=[deepsearch]", "envs.deepsearch.allowed_networks=[10.0.0.0/8]"]
    settings = as_layer(load_config(workspace.root, "laptop", theirs), workspace.root)
    config = StoredAgent(Snapshot("model"), AgentRecord(settings=settings)).config(workspace.root)
    assert (config.model.trust_remote_code, config.engines.sampler.kind) == (False, "torch")
    assert not config.envs["deepsearch"].allowed_networks

    with open_run(workspace, "theirs", {}, settings) as folder:
        for row in ("base", DOORS.partition(":")[2]):
            (folder.path / row / "model").mkdir(parents=True)
    assert not plan_run(workspace.root, "laptop", [door_stages("next")], "theirs").config.model.trust_remote_code
