"""The Ray cluster's configuration and the Slurm script, as far as they can be checked without a cluster."""

import os
import re
import shlex
import signal
import subprocess
from contextlib import contextmanager, suppress

import pytest

from ratchet.common.process_setup import _NO_TELEMETRY
from ratchet.config.layers import read_layer
from ratchet.results.branching import plan_run
from ratchet.training.notice import NOTICE_VARIABLE
from tests.services import INFRA

pytestmark = pytest.mark.filterwarnings("ignore::pydantic.PydanticDeprecatedSince20")
SCRIPT, CLUSTER = INFRA / "slurm-run.sh", INFRA / "ray-cluster.yaml"
SWITCHES = ("DO_NOT_TRACK", "HF_HUB_DISABLE_TELEMETRY", "RAY_USAGE_STATS_ENABLED", "VLLM_NO_USAGE_STATS")
STAND_INS = {
    "srun": 'echo "$*" >>steps; [ -e no-head ] || exec sleep 60',
    "scontrol": 'echo "$*" >requeued',
    "ray": "[ -e steps ] && [ ! -e no-head ]",
    "ratchet": """
        env >variables; printf '%s\\n' "$@" >arguments
        trap '[ -e slow ] || { sleep 0.2; touch saved; exit "$(cat status)"; }' TERM
        echo started
        until [ -e finish ]; do sleep 0.05; done
        exit "$(cat status)"
    """,
}


def ray_start_options(words):
    from ray.scripts.scripts import start

    return start.make_context("start", list(words)).params


@pytest.mark.slow
def test_ray_accepts_the_cluster_configuration_and_its_commands():
    util = pytest.importorskip("ray.autoscaler._private.util")
    config = util.prepare_config(read_layer(CLUSTER))
    util.validate_config(config)
    assert (config["auth_mode"], config["max_workers"]) == ("token", len(config["provider"]["worker_ips"]))
    options = {}
    for node in ("head", "worker"):
        before, _, arguments = config[f"{node}_start_ray_commands"][-1].partition(" ray start ")
        assert {f"{name}={_NO_TELEMETRY[name]}" for name in SWITCHES} <= set(before.split())
        options[node] = ray_start_options(shlex.split(arguments))
    assert options["head"]["dashboard_host"] == "127.0.0.1"
    assert options["worker"]["address"] == f"$RAY_HEAD_IP:{options['head']['port']}"


def test_the_clusters_deployment_asks_ray_for_gpus(workspace):
    [deployment] = (one for one in read_layer(INFRA.parent / "prefect.yaml")["deployments"] if one["name"] == "cluster")
    parameters = deployment["parameters"]
    config = plan_run(workspace.root, parameters["profile"], parameters["settings"], None).config
    assert (config.model.device, config.engines.ray.address, config.engines.sampler.kind) == ("cuda", "auto", "vllm")
    assert deployment["work_pool"]["job_variables"]["env"].keys() == {"RATCHET_WORKSPACE", "PREFECT_CLIENT_MAX_RETRIES"}


@pytest.fixture
def job(tmp_path):
    """Starts the script as the first node of three, among stand-ins that note how they were called."""
    (tmp_path / "params.yaml").touch()
    for name, body in STAND_INS.items():
        (tmp_path / name).write_text(f"#!/usr/bin/env bash\n{body}\n")
        (tmp_path / name).chmod(0o755)
    slurm = {"SLURM_JOB_ID": "42", "SLURM_JOB_NUM_NODES": "3", "SLURMD_NODENAME": "first"}

    @contextmanager
    def started(*arguments, status=0, **variables):
        (tmp_path / "status").write_text(str(status))
        with subprocess.Popen(
            [SCRIPT, *arguments],
            cwd=tmp_path,
            env=slurm | variables | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        ) as script:
            try:
                yield script, script.stdout.readline().strip()
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(script.pid, signal.SIGKILL)

    return started


@pytest.mark.slow
def test_the_job_starts_ray_on_every_node_and_runs_under_its_own_id(job, tmp_path):
    pytest.importorskip("ray")
    with job("--set", "stages=[{env: a b}]", status=2) as (script, _):
        while len(steps := (tmp_path / "steps").read_text().splitlines()) < 2:
            assert script.poll() is None
        (tmp_path / "finish").touch()
        assert script.wait() == 2
    assert (tmp_path / "arguments").read_text().splitlines() == [
        *("run", "--name", "slurm-42", "--set", "stages=[{env: a b}]", "--set", "engines.ray.address=auto")
    ]
    variables = dict(re.findall(r"^(\w+)=(.*)", (tmp_path / "variables").read_text(), re.MULTILINE))
    assert {name: variables[name] for name in SWITCHES} == {name: _NO_TELEMETRY[name] for name in SWITCHES}
    assert (variables["RAY_AUTH_MODE"], len(variables["RAY_AUTH_TOKEN"])) == ("token", 64)
    assert variables["RAY_AUTH_TOKEN"] not in str(steps)

    (on_head, head), (on_others, others) = (step.split(" ray start ") for step in steps)
    assert {"--nodes=1", "--nodelist=first"} <= set(on_head.split())
    assert {"--nodes=2", "--exclude=first"} <= set(on_others.split())
    assert ray_start_options(head.split())["include_dashboard"] is False
    assert ray_start_options(others.split())["address"] == variables["RAY_ADDRESS"]


@pytest.mark.parametrize(
    ("sent", "status", "requeued"),
    [(signal.SIGUSR1, 143, True), (signal.SIGUSR1, 0, False), (signal.SIGUSR1, 2, False), (signal.SIGTERM, 143, False)],
)
def test_a_signal_lets_the_run_save_and_only_the_time_limit_requeues(job, tmp_path, sent, status, requeued):
    with job(status=status) as (script, _):
        script.send_signal(sent)
        assert script.wait() == status
        assert ((tmp_path / "saved").exists(), (tmp_path / "requeued").exists()) == (True, requeued)


def test_a_run_that_cannot_stop_within_the_notice_is_requeued_before_the_time_limit(job, tmp_path):
    (tmp_path / "slow").touch()
    with job(RATCHET_NOTICE_SECONDS="31") as (script, _):
        script.send_signal(signal.SIGUSR1)
        assert script.wait() == 143
    assert ((tmp_path / "saved").exists(), (tmp_path / "requeued").read_text()) == (False, "requeue 42\n")


def test_the_run_is_told_of_the_notice_that_slurm_is_asked_for(job, tmp_path):
    [seconds] = re.findall(r"^#SBATCH --signal=B:USR1@(\d+)$", SCRIPT.read_text(), re.MULTILINE)
    with job():
        assert f"{NOTICE_VARIABLE}={seconds}" in (tmp_path / "variables").read_text().splitlines()


@pytest.mark.parametrize(("fault", "message"), [("no-head", "head did not start"), ("params.yaml", "in a workspace")])
def test_the_job_fails_before_the_run_with(job, tmp_path, fault, message):
    (tmp_path / fault).unlink() if (tmp_path / fault).exists() else (tmp_path / fault).touch()
    with job() as (script, said):
        assert (message in said, script.wait(), (tmp_path / "arguments").exists()) == (True, 1, False)
