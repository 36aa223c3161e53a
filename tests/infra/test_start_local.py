"""The script that runs the services without Docker. Deployments and DVC meet those services in tests/servers."""

import os
import shutil
import socket
import subprocess
from contextlib import closing, suppress

import boto3
import httpx
import psutil
import pytest
from botocore.exceptions import ClientError

from tests.services import INFRA, free_ports, started_script, state_folder, wait_until_up

# Like the Prefect worker, this puts its child in another process group.
DETACHED_CHILD = "set -m; sleep 600 & echo $! > child; wait"


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "my wörk, space"
    root.mkdir()
    (root / "params.yaml").touch()
    return root


def refusal(root, **variables):
    with started_script(root, **variables) as script:
        said = script.stdout.readline()
        assert script.wait(timeout=30) == 1
        assert script.stdout.read() == ""
    return said


def s3_client(env, secret=None):
    return boto3.client(
        "s3",
        endpoint_url=env["AWS_ENDPOINT_URL"],
        region_name=env["AWS_DEFAULT_REGION"],
        aws_access_key_id=env["AWS_ACCESS_KEY_ID"],
        aws_secret_access_key=secret or env["AWS_SECRET_ACCESS_KEY"],
    )


def survey(script):
    """The script's descendants, their command lines, and the addresses that they listen on."""
    processes, commands, addresses = psutil.Process(script.pid).children(recursive=True), {}, set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            commands[process] = " ".join(process.cmdline())
            addresses |= {tuple(one.laddr) for one in process.net_connections() if one.status == psutil.CONN_LISTEN}
    return commands, addresses


def alive(processes):
    def is_alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return list(filter(is_alive, processes))


def test_it_refuses_a_folder_that_is_no_workspace(tmp_path):
    assert "has no params.yaml" in refusal(tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_a_crashed_service_is_named_and_its_detached_children_are_stopped(tmp_path):
    program = f"""
        set -euo pipefail
        source "$0/lib/environment.sh"; source "$0/lib/supervise.sh"; logs=.
        trap stop_all EXIT
        start parent bash -c '{DETACHED_CHILD}'
        await parent test -s child
        require_running
        echo "${{pids[0]}}"
        await parent false
    """
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(["bash", "-c", program, INFRA], cwd=tmp_path, text=True, **pipes) as supervisor:
        parent = psutil.Process(int(supervisor.stdout.readline()))
        [child] = parent.children()
        parent.kill()
        assert supervisor.wait(timeout=30) == 1
        assert "parent has stopped. Its log is ./parent.log" in supervisor.stderr.read()
    assert alive([child]) == []


@pytest.mark.slow
def test_it_names_a_port_that_it_cannot_use(root):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Set MLFLOW_PORT to another" in refusal(root, MLFLOW_PORT=str(taken.getsockname()[1]))
    assert "S3_PORT must be a port" in refusal(root, S3_PORT="many")


@pytest.mark.slow
def test_the_services_are_private_keep_their_data_and_leave_no_process(root):
    import psycopg2

    ports, state = free_ports(), state_folder(root)
    with started_script(root, **ports) as script:
        env = wait_until_up(script, root)
        secrets = dict(line.split("=") for line in (state / "secrets").read_text().split())
        commands, addresses = survey(script)
        assert addresses == {("127.0.0.1", int(port)) for port in ports.values()}
        assert [name for name, secret in secrets.items() if secret in " ".join(commands.values())] == []
        assert [(state / name).stat().st_mode & 0o777 for name in ("secrets", "env")] == [0o600, 0o600]
        assert "already running" in refusal(root)

        artifact = f"{env['MLFLOW_TRACKING_URI']}/api/2.0/mlflow-artifacts/artifacts/note.txt"
        httpx.put(artifact, content=b"kept", timeout=60).raise_for_status()
        assert s3_client(env).get_object(Bucket="ratchet", Key="mlflow/note.txt")["Body"].read() == b"kept"
        with pytest.raises(ClientError, match="SignatureDoesNotMatch"):
            s3_client(env, secret="wrong").list_objects_v2(Bucket="ratchet")
        assert httpx.get(f"{env['AWS_ENDPOINT_URL']}/ratchet/mlflow/note.txt").status_code == 403
        filer = f"http://127.0.0.1:{ports['SEAWEED_FILER_PORT']}"
        assert httpx.get(f"{filer}/buckets/ratchet/mlflow/note.txt").status_code == 401

        def query(database, sql, password=secrets["POSTGRES_PASSWORD"]):
            url = f"postgresql://ratchet:{password}@127.0.0.1:{ports['POSTGRES_PORT']}/{database}"
            with closing(psycopg2.connect(url)) as connection, connection.cursor() as cursor:
                cursor.execute(sql)
                return cursor.fetchall()

        with pytest.raises(psycopg2.OperationalError, match="password authentication failed"):
            query("mlflow", "SELECT 1", password="wrong")
        assert query("mlflow", "SELECT name FROM experiments") == [("Default",)]
        [(pool, kind)] = query("prefect", "SELECT id::text, type FROM work_pool WHERE name = 'ratchet-gpu'")
        assert kind == "process"
    assert (script.returncode, alive(commands), (state / "env").exists()) == (0, [], False)

    with started_script(root, **ports) as script:
        assert wait_until_up(script, root) == env
        assert httpx.get(artifact, timeout=60).content == b"kept"
        assert httpx.get(f"{env['PREFECT_API_URL']}/work_pools/ratchet-gpu", timeout=60).json()["id"] == pool

        commands, _ = survey(script)
        next(process for process, command in commands.items() if "mlflow server" in command).kill()
        assert script.wait(timeout=120) == 1
        assert f"mlflow has stopped. Its log is {state}/logs/mlflow.log" in script.stdout.read()
    assert alive(commands) == []


@pytest.mark.slow
def test_shellcheck_finds_nothing():
    folders = f"{INFRA.parent / '.tools' / 'shellcheck' / 'bin'}{os.pathsep}{os.environ['PATH']}"
    command = [shutil.which("shellcheck", path=folders), "--external-sources", *INFRA.rglob("*.sh")]
    found = subprocess.run(command, cwd=INFRA, capture_output=True, text=True)
    assert (found.returncode, found.stdout) == (0, "")
