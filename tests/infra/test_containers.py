"""The Compose file and the worker's Dockerfile, as far as they can be checked without a Docker engine."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.services import INFRA, read_exports, state_folder

REPOSITORY = INFRA.parent
COMPOSE = REPOSITORY / ".tools" / "docker-compose" / "bin" / "docker-compose"
SECRETS = ("POSTGRES_PASSWORD", "S3_ACCESS_KEY", "S3_SECRET_KEY", "S3_SIGNING_KEY")
UV = os.environ.get("UV", "uv")


def instructions(name):
    text = (INFRA / "worker.Dockerfile").read_text().replace("\\\n", " ")
    return re.findall(rf"^{name} (.*)", text, re.MULTILINE)


def copies():
    return [(source, words[-1]) for words in map(str.split, instructions("COPY")) for source in words[:-1]]


def compose_variables(root):
    """What a shell holds after the documented command."""
    root.mkdir(exist_ok=True)
    (root / "params.yaml").touch()
    command = ["bash", "-c", 'source "$("$0")" && env -0', INFRA / "compose-env.sh"]
    shown = subprocess.check_output(command, cwd=root, env={"PATH": os.environ["PATH"]}, text=True)
    return dict(pair.split("=", 1) for pair in shown.split("\0") if pair)


def compose_config(variables):
    command = [COMPOSE, "--file", INFRA / "compose.yaml", "config", "--format", "json"]
    return subprocess.run(command, env=variables, capture_output=True, text=True)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("compose").resolve() / "my wörk space"


@pytest.fixture(scope="module")
def variables(root):
    return compose_variables(root)


@pytest.fixture(scope="module")
def services(variables):
    config = compose_config(variables)
    assert (config.returncode, config.stderr) == (0, "")
    return json.loads(config.stdout)["services"]


def test_secrets_are_made_once_for_each_workspace_and_kept_private(root, variables, tmp_path):
    other = compose_variables(tmp_path)
    assert compose_variables(root) == variables
    assert len({made[name] for made in (variables, other) for name in SECRETS}) == 2 * len(SECRETS)
    assert all(re.fullmatch("[0-9a-f]{40}", variables[name]) for name in SECRETS)
    assert variables["COMPOSE_PROJECT_NAME"] != other["COMPOSE_PROJECT_NAME"]
    modes = {file.name: file.stat().st_mode & 0o777 for file in state_folder(root).iterdir()}
    assert modes == {"secrets": 0o600, "compose.env": 0o600}


def test_the_build_context_is_what_the_dockerfile_copies():
    rules = [line for line in (REPOSITORY / ".dockerignore").read_text().splitlines() if not line.startswith("#")]
    sources = {source for source, _ in copies()}
    assert rules[0] == "*"
    assert {rule[1:] for rule in rules if rule.startswith("!")} == sources
    assert [source for source in sources if not (REPOSITORY / source).exists()] == []


@pytest.mark.slow
def test_the_copied_files_are_enough_to_install_ratchet(tmp_path):
    for source, destination in copies():
        (tmp_path / destination).mkdir(exist_ok=True)
        if (REPOSITORY / source).is_dir():
            shutil.copytree(REPOSITORY / source, tmp_path / destination, symlinks=True, dirs_exist_ok=True)
        else:
            shutil.copy(REPOSITORY / source, tmp_path / destination)
    assert [path for path in tmp_path.rglob("*") if not path.exists()] == []

    [*_, sync] = (shlex.split(line) for line in instructions("RUN") if line.startswith("uv sync"))
    plan = subprocess.run(
        [UV, *sync[1:], "--dry-run", "--python", sys.executable], cwd=tmp_path, capture_output=True, text=True
    )
    assert plan.returncode == 0, plan.stderr
    planned = set(re.findall(r"\+ ([\w-]+)", plan.stderr))
    assert {"dvc-s3", "psycopg2-binary", "asyncpg", "ratchet-rl", "ray", "deepspeed", "vllm"} <= planned

    subprocess.run([UV, "build", "--quiet", "--wheel", "--python", sys.executable], cwd=tmp_path, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        assert {"ratchet/flows/continual.py", "ratchet/config/params.yaml"} <= set(wheel.namelist())


@pytest.mark.slow
@pytest.mark.parametrize("name", [*SECRETS, "RATCHET_WORKSPACE", "RATCHET_USER"])
def test_compose_has_no_default_for(name, variables):
    refused = compose_config(variables | {name: ""})
    assert refused.returncode != 0
    assert f"required variable {name} is missing a value" in refused.stderr


@pytest.mark.slow
def test_only_the_ports_that_clients_use_are_published_and_on_loopback(services, variables):
    published = {
        name: [f"http://{port['host_ip']}:{port['published']}" for port in service["ports"]]
        for name, service in services.items()
        if "ports" in service
    }
    assert published == {
        "prefect": [variables["PREFECT_API_URL"].removesuffix("/api")],
        "mlflow": [variables["MLFLOW_TRACKING_URI"]],
        "s3": [variables["AWS_ENDPOINT_URL"]],
    }
    assert all(url.startswith("http://127.0.0.1:") for [url] in published.values())
    assert [name for name, service in services.items() if "network_mode" in service] == []


@pytest.mark.slow
def test_every_server_has_a_health_check_and_no_secret_on_its_command_line(services, variables):
    assert [name for name, service in services.items() if "healthcheck" not in service] == ["bucket"]
    commands = json.dumps([(service["command"], service.get("healthcheck")) for service in services.values()])
    assert [name for name in SECRETS if variables[name] in commands] == []


@pytest.mark.slow
def test_the_worker_has_the_gpus_the_workspace_and_the_clients_variables(services, variables, root):
    worker = services["worker"]
    assert worker["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
    assert [(mount["source"], mount["target"]) for mount in worker["volumes"]] == [(str(root), str(root))]

    expected = {
        name: value
        for name, value in read_exports(state_folder(root) / "compose.env").items()
        if name not in (*SECRETS, "RATCHET_WORKSPACE", "RATCHET_USER") and not name.endswith(("_PORT", "PROJECT_NAME"))
    }
    for name, service in (
        ("PREFECT_API_URL", "prefect"),
        ("MLFLOW_TRACKING_URI", "mlflow"),
        ("AWS_ENDPOINT_URL", "s3"),
    ):
        expected[name] = re.sub(
            r"127.0.0.1:\d+", f"{service}:{services[service]['ports'][0]['target']}", expected[name]
        )
    assert {name: worker["environment"].get(name) for name in expected} == expected
    assert variables["POSTGRES_PASSWORD"] not in json.dumps(worker)


@pytest.mark.slow
def test_telemetry_is_off(services):
    from ratchet.common.process_setup import _NO_TELEMETRY

    for name in ("prefect", "mlflow", "worker"):
        assert _NO_TELEMETRY.items() <= services[name]["environment"].items()
    assert "-master.telemetry=false" in services["s3"]["command"]


@pytest.mark.slow
def test_mlflow_accepts_the_names_that_the_worker_and_the_host_call_it_by(services, variables):
    from mlflow.server.security_utils import is_allowed_host_header

    [allowed] = (word.partition("=")[2].split(",") for word in services["mlflow"]["command"] if "allowed-hosts" in word)
    for client in (variables, services["worker"]["environment"]):
        assert is_allowed_host_header(allowed, client["MLFLOW_TRACKING_URI"].removeprefix("http://"))
    assert not is_allowed_host_header(allowed, "example.com:5000")


@pytest.mark.slow
def test_prefect_knows_the_settings_that_it_is_given(services):
    from prefect.settings import Settings
    from prefect.settings.legacy import _get_valid_setting_names

    given = {name for service in services.values() for name in service["environment"] if name.startswith("PREFECT_")}
    assert given - _get_valid_setting_names(Settings) == set()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["prefect", "mlflow", "worker", "s3"])
def test_the_installed_program_has_the_flags_of(name, services, tmp_path):
    command = services[name]["command"] or json.loads(*instructions("CMD"))
    command = ["weed", *command] if name == "s3" else command
    flags = {word.partition("=")[0] for word in command if word.startswith("-")}
    words = command[: next(index for index, word in enumerate(command) if word.startswith("-"))]
    folders = [Path(sys.executable).parent, REPOSITORY / ".tools" / "seaweedfs" / "bin", os.environ["PATH"]]
    env = os.environ | {"PATH": os.pathsep.join(map(str, folders)), "COLUMNS": "200", "PREFECT_HOME": str(tmp_path)}
    shown = subprocess.run([*words, "--help"], env=env, capture_output=True, text=True)
    assert flags - set(re.findall(r"(?<!\S)--?[\w.-]*\w", shown.stdout + shown.stderr)) == set()
