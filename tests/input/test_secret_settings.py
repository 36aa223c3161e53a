"""A user's environment takes a credential from a variable, and no record holds it."""

import json

import pytest

from ratchet.common.errors import RatchetError
from ratchet.config.loading import load_config
from ratchet.tasks.agents.exporting import export_agent
from ratchet.tasks.agents.stored_agent import StoredAgent
from tests.helpers import DOORS, DOORS_PARAMS, run_plainly

SECRET = "opal-7-walrus-42"
SERVICE = """
import os
from typing import Any
from colour_doors import ColourDoors
from ratchet.envs import EnvSettings

class Own(EnvSettings):
    headers: dict[str, str] = {}
    more: dict[str, Any] = {}

class Env(ColourDoors):
    Settings = Own

class Careless(ColourDoors):
    class Settings(EnvSettings):
        token: str = "opal-7-walrus-42"
"""


@pytest.fixture
def root(workspace):
    (workspace.root / "desk_service.py").write_text(SERVICE)
    (workspace.root / "params.yaml").write_text(DOORS_PARAMS.replace(DOORS, "desk_service:Env"))
    return workspace.root


def with_more(root, more):
    return load_config(root, "laptop", [f"envs.desk_service:Env.more={json.dumps(more)}"])


@pytest.mark.parametrize(
    "more",
    [
        *({name: SECRET} for name in ("token", "secret", "openai_key", "apiKey", "X-Api-Key", "Cookie", "db_pass")),
        {"headers": {"Authorization": f"Bearer {SECRET}"}},
        {"greeting": f"Bearer {SECRET}"},
        {"auth": ["me", SECRET]},
        {"api_keys": [SECRET]},
        {"password": 1234},
        *({group: {"search": SECRET}} for group in ("api_keys", "tokens", "passwords")),
        *({name: SECRET} for name in ("api_key_prod", "api_key_2", "password_admin")),
        {"headers": [f"X-Api-Key: {SECRET}"]},
        {"headers": [["X-Api-Key", SECRET]]},
        {"storage": f"AccountName=me;AccountKey={SECRET}"},
        {"dsn": f"host=db password={SECRET}"},
        {"command": f"desk --token {SECRET}"},
        {"note": "sk-" + "a1" * 12},
        {"anything": "held-by-a-variable"},
        {"header": "${env:DESK_TOKEN} sk-" + "a1" * 12},
    ],
)
def test_a_credential_is_refused_by_its_name_or_its_shape(root, monkeypatch, more):
    monkeypatch.setenv("DESK_TOKEN", "held-by-a-variable")
    with pytest.raises(RatchetError, match=r"\$\{env:NAME\}") as refusal:
        with_more(root, more)
    assert SECRET not in str(refusal.value)


def test_a_credential_in_a_default_is_refused_too(root):
    with pytest.raises(RatchetError, match=r"desk_service:Careless\.token"):
        load_config(root, "laptop", ["probes=['desk_service:Careless']"])


def test_ordinary_settings_are_not_taken_for_credentials(root):
    more = {
        **{"token": "X", "secret": "apple", "answer_key": "Final-1", "input_key": "question", "max_tokens": 4096},
        **{"stop_token": "<|im_end|>", "credentials": "account.json", "auth": False, "api_key": ""},
        **{"question_key": "Question", "obs_key": "observation.text", "think_token": "<think>", "pwd": "/home"},
        **{"submit_token": "SUBMIT", "max_cookies": 5000, "cookies": 3, "api_key_variable": "DESK_KEY_2"},
        **{"rules": "Basic arithmetic", "script": "echo ${HOME}"},
    }
    assert with_more(root, more).envs["desk_service:Env"].more == more


def test_only_a_credential_may_come_from_a_variable(root):
    with pytest.raises(RatchetError, match="only a credential may come from a variable"):
        with_more(root, {"question_key": "${env:COLUMN}"})


def holders_of_the_secret(folder):
    return [file for file in folder.rglob("*") if file.is_file() and SECRET.encode() in file.read_bytes()]


def test_the_environment_gets_the_value_and_no_file_does(workspace, root, monkeypatch):
    (root / "desk_service.py").write_text(SERVICE.partition("class Careless")[0])
    settings = ["envs.desk_service:Env.headers.Authorization=Bearer ${env:DESK}", "train.steps=1"]
    with pytest.raises(RatchetError, match="DESK, which is not set"):
        run_plainly(workspace, *settings)
    monkeypatch.setenv("DESK", SECRET)
    run = run_plainly(workspace, *settings, name="desk")
    assert run.runtime.env("desk_service:Env").settings.headers == {"Authorization": f"Bearer {SECRET}"}
    export_agent(StoredAgent.of_run(run.folder.path), root / "agent", root)
    assert holders_of_the_secret(root) == []
    assert str(RatchetError(f"The desk refuses {SECRET}")) == "The desk refuses ***"

    # The first release stored the value itself.
    record = run.folder.path / "run.json"
    record.write_text(record.read_text().replace("${env:DESK}", SECRET))
    export_agent(earlier := StoredAgent.of_run(run.folder.path), root / "earlier", root)
    assert holders_of_the_secret(root) == [record]
    assert "${env:" in earlier.config(root).envs["desk_service:Env"].headers["Authorization"]
    run_plainly(workspace, *settings, name="desk")
    assert holders_of_the_secret(root) == []
