"""Banks through whole runs: across stages, through a resume, and out to the report, MLflow and the command line."""

import json

import pytest

from ratchet.common.errors import OutageError
from ratchet.config.loading import as_layer
from ratchet.skills.formats import read_bank
from ratchet.storage.files import content_digest
from ratchet.tasks.agents.stored_agent import AgentRecord, StoredAgent
from ratchet.tasks.tracking.tracker import Tracker
from tests.helpers import DOORS, Noted, completion, make_workspace, ratchet, run_plainly, serving, tracked_runs

OTHER = "other:Other"
HOSTILE = "<script>alert(1)</script> [red]"
BANK = {
    "general_skills": [{"skill_id": "read", "title": HOSTILE, "principle": "Read it.", "when_to_apply": "Always."}],
}
# Untrained, the policy wins a quarter of its episodes whatever it is shown.
STILL = ("train={steps: 6, tasks: 8, learning_rate: 1.0e-12, checkpoint_every: 2}", "registry.enabled=false")
AUDITS = "audit: {every: 2, tasks: 16, pairs: 16}"


def lifecycle(folder):
    return [json.loads(line) for line in (folder / "lifecycle.jsonl").read_text().splitlines()]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    workspace = make_workspace(tmp_path_factory.mktemp("skills") / "my wörk space")
    (workspace.raw_data / "sample" / "skills").mkdir(parents=True)
    (workspace.root / "other.py").write_text("from colour_doors import ColourDoors\n\nclass Other(ColourDoors): ...\n")
    (workspace.root / "bank.json").write_text(json.dumps(BANK))
    return workspace


@pytest.fixture(scope="module")
def chain(home):
    """The first stage retires its skill, whose every token must add 100 points. The second keeps its own."""
    stages = [
        {"env": DOORS, "name": "first", "method": {"skills": {"keep": 1, "token_cost": 1, "ablation": "no_expand"}}},
        {"env": OTHER, "name": "second", "method": {"skills": {"keep": -1, "retire": -1, "revival": 1}}},
    ]
    skills = f"method.skills={{kind: slim, bank: bank.json, {AUDITS}}}"
    return run_plainly(home, *STILL, skills, f"stages={json.dumps(stages)}", name="chain")


def test_the_bank_is_carried_on_and_earlier_retirements_are_looked_at_again(chain):
    first, second = (lifecycle(chain.folder.path / stage) for stage in ("first", "second"))
    assert [(line["step"], line["op"]) for line in first] == [(2, "hold"), (4, "hold"), (6, "retire")]
    assert [(line["step"], line["revived"]) for line in second if line["skill"] == "read"] == [(2, True)]
    bank = read_bank(chain.folder.path / "second" / "skills.json")
    assert [(skill.id, skill.env, skill.active) for skill in bank.skills][:2] == [
        ("read", DOORS, True),
        ("read-2", OTHER, True),
    ]


def test_an_earlier_environment_is_evaluated_with_its_own_skills_and_without(chain):
    metrics = json.loads(chain.folder.metrics.read_text())
    assert metrics["cells_with_skills"] == [[2, 0], [2, 1]]
    assert metrics["success_without_skills"][2][0] == chain.matrix[2][DOORS].without_skills.success


def test_evaluation_leaves_the_bank_as_training_left_it(chain):
    evaluated = chain.snapshot(2)
    assert evaluated.bank.read_bytes() == (chain.folder.path / "second" / "skills.json").read_bytes()
    before = content_digest(evaluated.bank)
    assert chain.graph.evaluation(2, DOORS, "validation").read(chain.results).without_skills
    assert content_digest(evaluated.bank) == before


def test_the_report_and_mlflow_show_each_skills_life(home, chain):
    page = chain.folder.report.read_text()
    assert all(text in page for text in ("Active skills", "Contribution against use", "first, step 6: retire"))
    assert ("<script>alert" in page, "&lt;script&gt;alert" in page) == (False, True)
    client = Tracker(home).client
    first = tracked_runs(client, "stage")[0].info.run_id
    assert [point.value for point in client.get_metric_history(first, "skills/active")] == [1, 1, 1, 1, 1, 0]
    shown = [line["exposure"] for line in lifecycle(chain.folder.path / "first")]
    assert [point.value for point in client.get_metric_history(first, "skill_use/read")] == shown
    assert {one.path for one in client.list_artifacts(first, "skills")} == {
        "skills/skills.json",
        "skills/lifecycle.jsonl",
    }


def test_the_commands_list_explain_compare_and_export(home, chain, tmp_path):
    def skills(*arguments, expect=0):
        finished = ratchet("skills", *arguments, cwd=home.root, expect=expect)
        return finished.stdout + finished.stderr

    assert "1 skill, 0 active." in skills("list", "chain/first")
    assert "first, step 6: retire. Contribution" in skills("explain", "chain", "read")
    assert f"revived   read: {HOSTILE}\nadded     read-2" in skills("diff", "chain/first", "chain")
    skills("export", "chain", tmp_path / "out.json")
    assert read_bank(tmp_path / "out.json") == chain.snapshot(2).read_bank()
    skills("export", "chain", tmp_path / "folders", "--env", OTHER)
    assert (tmp_path / "folders" / "read-2" / "SKILL.md").is_file()
    assert "exists already" in skills("export", "chain", tmp_path / "folders", expect=2)
    assert "Did you mean chain" in skills("list", "chian", expect=2)


def test_a_registered_agent_can_be_evaluated_after_its_seed_bank_is_gone(home, chain):
    settings = as_layer(chain.config, home.root)
    settings["stages"][0]["method"]["skills"]["bank"] = "gone.json"
    assert StoredAgent(chain.snapshot(2), AgentRecord(settings=settings)).config(home.root).columns == [
        DOORS,
        OTHER,
    ]


def test_an_import_becomes_the_seed_bank_and_is_not_overwritten_unasked(home):
    assert "Imported 1 skill" in ratchet("skills", "import", OTHER, "bank.json", cwd=home.root).stdout
    assert [skill.env for skill in read_bank(home.seed_bank(OTHER)).skills] == [OTHER]
    assert "--replace" in ratchet("skills", "import", OTHER, "bank.json", cwd=home.root, expect=2).stderr


class Interrupting(Noted):
    """Stops the run at its second question to the writer, when it has saved the first one's skill."""

    def say(self, message):
        if "no new skill" in message:
            raise KeyboardInterrupt


def test_two_expansions_with_a_resume_between_them_keep_both_skills(home):
    def draft(title, principle):
        return completion({"title": title, "principle": principle, "when_to_apply": "Leave by the right door."})

    # The two titles make the same id.
    replies = [draft("Doors!", "Read the note."), (400, {}, b""), draft("Doors?", "Never open red or green at once.")]
    with serving(lambda request: replies.pop(0)) as (url, _):
        growth = "rule: paper, keep: 1, expansion: {below_success: 1, min_failures: 1, per_audit: 1}"
        writer = f"writer: {{kind: llm, url: '{url}', model: coach}}"
        settings = (*STILL, f"method.skills={{kind: slim, start: empty, {AUDITS}, {growth}, {writer}}}")
        with pytest.raises(KeyboardInterrupt):
            run_plainly(home, *settings, name="resumed", progress=Interrupting())
        run = run_plainly(home, *settings, name="resumed")
    written = [line for line in lifecycle(run.folder.path / "ColourDoors") if line["op"] == "expand"]
    assert [(line["step"], line["skill"]) for line in written] == [(2, "colourdoors-doors"), (4, "colourdoors-doors-2")]
    training = {task.id for task in run.runtime.env(DOORS).tasks("train")}
    assert all(set(skill.provenance.tasks) <= training for skill in run.snapshot(1).read_bank().skills)


def test_a_stage_does_not_end_with_a_writer_that_never_answered_and_goes_on_once_it_does(home):
    replies = [(400, {}, b"no such model")]
    with serving(lambda request: replies[-1]) as (url, _):
        growth = "expansion: {below_success: 1, min_failures: 1}, audit: {every: 4, tasks: 8}"
        skills = (
            f"method.skills={{kind: accumulate, start: empty, {growth}, writer: {{kind: llm, url: '{url}', model: m}}}}"
        )
        with pytest.raises(OutageError, match=r"skill writer gave no answer.*no such model"):
            run_plainly(home, *STILL, skills, name="mute")
        replies.append(completion({"title": "Note", "principle": "Read the note.", "when_to_apply": "Leaving."}))
        run = run_plainly(home, *STILL, skills, name="mute")
    assert [skill.title for skill in run.snapshot(1).read_bank().skills] == ["Note"]


@pytest.mark.parametrize(
    ("skills", "left"), [("kind: static", 1), (f"kind: accumulate, {AUDITS}", 1), ("kind: withdraw", 0)]
)
def test_the_other_kinds_train(home, skills, left):
    run = run_plainly(home, *STILL, f"method.skills={{bank: bank.json, {skills}}}")
    assert run.snapshot(1).read_bank().skills[0].active == left
    assert (run.matrix[1][DOORS].without_skills is not None) == left
