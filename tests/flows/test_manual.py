"""Runs the manual's `sh` blocks and its example of an agent. test_end_to_end.py runs the quickstart from a wheel."""

import json
import os
import sys

import pytest

from tests.helpers import RATCHET, REPOSITORY, code_blocks, ratchet

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("migrated_prefect")]
DOCS = REPOSITORY / "docs"
TINY_PARAMS = """
model: {pocket: {episodes: {alfworld: 8, webshop: 8, scienceworld: 2}, width: 32}}
train: {steps: 1, tasks: 2, group_size: 2}
envs:
  alfworld: {train_tasks: 8, evaluation_tasks: 2, max_turns: 15}
  webshop: {train_tasks: 8, evaluation_tasks: 2}
  scienceworld: {train_tasks: 2, evaluation_tasks: 2, simulators: 1}
  searchqa: {train_tasks: 8, evaluation_tasks: 2}
stages: [{env: alfworld}, {env: webshop}, {env: scienceworld}]
"""


def run_commands(page, root):
    path = {"PATH": f"{RATCHET.parent}{os.pathsep}{os.environ['PATH']}"}
    return ratchet("-ec", "".join(code_blocks(page, "sh")), cwd=root, program="sh", env=path).stdout


def test_the_first_dataset_of_your_own_is_checked_and_shown(tmp_path):
    page = DOCS / "own-task.md"
    (tmp_path / "params.yaml").write_text(code_blocks(page, "yaml")[0])
    (tmp_path / "sums.jsonl").write_text(code_blocks(page, "json")[0])
    assert "What is" in run_commands(page, tmp_path)


def test_the_other_pages_go_on_from_a_first_run(tmp_path):
    (tmp_path / "params.yaml").write_text(TINY_PARAMS)
    ratchet("run", "--name", "first", cwd=tmp_path)
    for page in sorted(DOCS.glob("*.md")):
        if page.stem not in ("quickstart", "own-task"):
            run_commands(page, tmp_path)
    [in_python] = [code for code in code_blocks(DOCS / "serving.md", "python") if "Agent(" in code]
    played = ratchet("-c", f"{in_python}print(len(played.turns))", cwd=tmp_path, program=sys.executable)
    assert int(played.stdout) > 0
    last_stages = [json.loads(file.read_text())["rows"][-1] for file in tmp_path.glob("runs/*/metrics.json")]
    assert "searchqa" in last_stages
    assert (tmp_path / "earlier-agent/agent.json").is_file()
