import json
import sys

import pytest

from ratchet.common.errors import RatchetError
from ratchet.config.loading import load_config
from ratchet.storage.files import write_jsonl
from ratchet.tasks.checks.data_checks import DATA_DOCS, check_data, findings, require_passed
from ratchet.tasks.runtime.runtime import Runtime
from ratchet.tasks.tracking.tracker import Tracker
from ratchet.training.demonstrations import record
from tests.helpers import DOORS, Noted, doors, opened_graph, ratchet, run_plainly, tracked_runs

OWN = f"envs.{DOORS}.demonstrations=own.jsonl"


def checked(workspace, *settings):
    with opened_graph(workspace, *settings) as (graph, results):
        return results.folder(graph.checks)


def broken(result):
    return "\n".join(message for messages in findings(result).values() for message in messages)


def write_own(workspace, *rows):
    (workspace.root / "own.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.fixture(scope="module")
def good():
    env = doors()
    return [record(env, task).model_dump() for task in env.tasks("train")[:3]]


def test_sound_data_passes_every_suite(workspace):
    result = checked(workspace)
    assert findings(result) == {f"{suite} of {DOORS}": [] for suite in ("tasks", "demonstrations", "coverage")}
    assert "demonstrations" in (result / DATA_DOCS / "index.html").read_text()


def test_each_bad_demonstration_is_named_with_its_row(workspace, good):
    test_task = doors().tasks("test")[0].id
    write_own(
        workspace,
        *good[:2],
        good[0],
        {"task": good[2]["task"], "actions": ["read note"]},
        good[0] | {"task": test_task},
    )
    said = broken(checked(workspace, OWN))
    assert f"no task has two. Not so in 2 of 5 rows.\n  row 1: task '{good[0]['task']}'\n  row 3:" in said
    assert f"row 4: task '{good[2]['task']}', replay 'it does not win'" in said
    assert f"row 4: task '{good[2]['task']}', reward 0" in said
    assert f"row 5: task '{test_task}', split 'test'" in said
    assert "row 2" not in said


def test_coverage_and_a_file_that_changes_at_the_same_path(workspace, good):
    write_own(workspace, *good[:1])
    assert "at least 1% of the training tasks" in broken(checked(workspace, OWN, "checks.min_coverage=0.01"))
    write_own(workspace, *good[:2])
    assert broken(checked(workspace, OWN, "checks.min_coverage=0.01")) == ""


def test_a_task_in_two_splits_and_a_repeated_id(workspace, monkeypatch):
    (workspace.root / "leaky.py").write_text(
        "from colour_doors import ColourDoors\n\nclass Leaky(ColourDoors):\n    def all_tasks(self, split):\n"
        "        first = super().all_tasks('train')[:1]\n        return [*super().all_tasks(split), *first]\n"
    )
    monkeypatch.delitem(sys.modules, "leaky", raising=False)
    said, first = broken(checked(workspace, "probes=['leaky:Leaky']")), doors().all_tasks("train")[0].id
    assert f"no id occurs twice in a split. Not so in 2 of 353 rows.\n  row 1: id '{first}'" in said
    assert f"row 1: id '{first}', found_in 'train and validation and test'" in said


def test_imported_test_questions_that_copy_training_questions_are_named(workspace, tmp_path):
    write_jsonl(tmp_path / "qa/train.jsonl", [{"id": "a", "question": "Who dug the canal?", "answer": "Ines"}])
    write_jsonl(tmp_path / "qa/val.jsonl", [{"id": "b", "question": "Who built the lock?", "answer": "Omar"}])
    write_jsonl(tmp_path / "qa/test.jsonl", [{"id": "c", "question": "who dug  the canal", "answer": "Ines"}])
    write_jsonl(tmp_path / "qa/corpus.jsonl", [{"id": 1, "contents": "Canal\nInes dug it."}])
    workspace.import_data("searchqa", tmp_path / "qa")
    with pytest.raises(RatchetError, match=r"(?s)drop_copies.*id 'questions/test/c', copy_of 'questions/train/a'"):
        require_passed(checked(workspace, "probes=[searchqa]"))


def test_a_bad_skill_bank(workspace):
    skill = {"skill_id": "a", "title": "Read", "principle": "Read the note first.", "when_to_apply": "Always."}
    bank = workspace.root / "bank.json"
    bank.write_text(json.dumps({"general_skills": [skill, skill, skill | {"skill_id": "<b>", "principle": " "}]}))
    with Runtime(workspace, load_config(workspace.root)) as runtime:
        check_data(runtime, {}, {DOORS: bank}, result := workspace.root / "checked")
    with pytest.raises(RatchetError, match=r"(?s)not blank.*row 3: id '<b>', principle ' '.*twice.*row 2: id 'a'"):
        require_passed(result)


def test_a_failure_stops_the_run_before_any_model_and_leaves_the_data_docs_in_mlflow(workspace, good):
    write_own(workspace, good[0] | {"actions": ["read note"], "reasons": []})
    progress = Noted()
    with pytest.raises(RatchetError, match=r"(?s)runs/n/data-docs/index.html.*row 1"):
        run_plainly(workspace, OWN, name="n", progress=progress)
    assert progress.titles == [f"{doing} demonstrations: {DOORS}" for doing in ("Reading", "Replaying")]
    client = Tracker(workspace).client
    [run] = tracked_runs(client, "run")
    assert run.info.status == "FAILED"
    assert "data-docs/index.html" in {file.path for file in client.list_artifacts(run.info.run_id, DATA_DOCS)}

    alone = ratchet("data", "check", "--set", OWN, cwd=workspace.root, expect=2)
    assert f"FAILED  demonstrations of {DOORS}" in alone.stdout
    assert "row 1" in alone.stderr
