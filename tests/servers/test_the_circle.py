"""From a served champion, through new data and a scheduled run, to the next champion and back, on real servers."""

import json
import os
import re
import signal
import subprocess
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import boto3
import httpx
import pytest

from ratchet.config.layers import read_layer, write_yaml
from tests.chat.scripted import write_rows
from tests.helpers import RATCHET, dvc, put_under_dvc, ratchet, run_plainly, serving
from tests.inbox.colours import colour_workspace, rated, rows_of
from tests.services import eventually

pytestmark = pytest.mark.slow


@contextmanager
def served(source, root):
    """Yields a function that gives the version that answers, and its reply to each prompt."""

    def ask(*prompts):
        bodies = ({"messages": [{"role": "user", "content": prompt}]} for prompt in prompts)
        answers = [httpx.post(f"{url}/chat/completions", json=body, trust_env=False).json() for body in bodies]
        return answers[0]["system_fingerprint"], *(one["choices"][0]["message"]["content"] for one in answers)

    command = [RATCHET, "serve", source, "--port", "0"]
    with subprocess.Popen(command, cwd=root, env=os.environ, stdout=subprocess.PIPE, text=True) as server:
        try:
            [url] = re.findall(r"http://\S+", server.stdout.readline())
            yield ask
        finally:
            server.send_signal(signal.SIGTERM)
    assert server.returncode == 0


def deploy_learning(workspace, webhook, prefect):
    [learn] = (one for one in read_layer(workspace.root / "prefect.yaml")["deployments"] if one["name"] == "learn")
    learn |= {"name": "circle", "schedules": [], "parameters": learn["parameters"] | {"inbox": "s3://ratchet/inbox"}}
    file = workspace.root / "prefect.yaml"
    write_yaml(file, json.loads(json.dumps({"pull": read_layer(file)["pull"], "deployments": [learn]})), "")
    ratchet("deploy", "--webhook", webhook, cwd=workspace.root)
    return prefect("/deployments/filter", {"deployments": {"name": {"any_": ["circle"]}}})[0]["id"]


def test_new_data_is_learned_and_served_harm_is_reported_and_a_rollback_is_served(
    servers, prefect, tmp_path, monkeypatch
):
    def upload(name, rows):
        s3.upload_file(str(write_rows(tmp_path / name, rows)), "ratchet", f"inbox/colours/{name}")

    def heard(event):
        bodies = eventually(lambda: [body for one in calls if (body := json.loads(one.body))["event"] == event], 120)
        return " ".join(body["text"] for body in bodies)

    for name, value in servers.items():
        monkeypatch.setenv(name, value)
    workspace, s3 = put_under_dvc(colour_workspace(tmp_path / "circle")), boto3.client("s3")
    dvc("remote", "add", "--default", "s3", "s3://ratchet/circle", cwd=workspace.root)
    run_plainly(workspace)
    with serving(lambda _: {}) as (webhook, calls), served("models:/colours@champion", workspace.root) as ask:
        deployment = deploy_learning(workspace, webhook, prefect)
        first, *replies = ask("red 105", "blue 161", "green 142")
        assert (replies[:2], replies[2] != "g") == (["r", "b"], True)

        upload("harmful.jsonl", rows_of("red", range(100, 180), answer="x"))
        upload("rated.jsonl", rated("green", range(100, 180), 1))
        schedule = {"interval": 365 * 86400, "anchor_date": (datetime.now(UTC) + timedelta(seconds=20)).isoformat()}
        prefect(f"/deployments/{deployment}/schedules", [{"schedule": schedule}])
        ended = {
            "deployment_id": {"any_": [deployment]},
            "state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}},
        }
        [run] = eventually(lambda: prefect("/flow_runs/filter", {"flow_runs": ended}))
        # The guard either holds, so that nothing is gained, or the earlier task falls.
        event = {"Completed": "ratchet.batch-refused", "Regressed": "ratchet.regression"}[run["state_name"]]
        assert (run["auto_scheduled"], "colours/harmful.jsonl): not promoted" in heard(event)) == (True, True)
        assert eventually(lambda: ask("red 105")[0] != first, 60)
        assert ask("red 105", "blue 161", "green 142") == ("models:/colours/3", "r", "b", "g")
        pointers = list(workspace.root.glob("data/received/*/rows.jsonl.dvc"))
        for md5 in (read_layer(pointer)["outs"][0]["md5"] for pointer in pointers):
            s3.head_object(Bucket="ratchet", Key=f"circle/files/md5/{md5[:2]}/{md5[2:]}")
        assert len(pointers) == 2

        prefect(f"/deployments/{deployment}/create_flow_run", {"parameters": {"inbox": "nowhere"}})
        ratchet("champion", "--use", "1", "--reason", "A drill.", cwd=workspace.root)
        assert eventually(lambda: ask("red 105")[0] == first, 60)
        assert ask("red 105", "blue 161", "green 142") == (first, *replies)

        write_rows(workspace.root / "colours.jsonl", rows_of("red", range(100, 260), answer="x"))
        assert "has fallen" in ratchet("champion", "--evaluate", cwd=workspace.root, expect=1).stderr
        assert eventually(lambda: "The champion of colours has fallen" in heard("ratchet.regression"), 60)
        assert "is no folder" in heard("prefect.flow-run.Failed")
        assert len(calls) == 3
