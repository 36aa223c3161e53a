"""Which files and rows become a batch. Nothing is trained here."""

import pytest

from ratchet.common.errors import RatchetError
from ratchet.config.loading import load_config
from ratchet.storage.tables import read_rows
from ratchet.tasks.agents.batch_names import batch_name, fed_environment
from ratchet.tasks.graph.runner import Runner
from ratchet.tasks.inbox.arrivals import inbox_folder
from ratchet.tasks.inbox.learning import Learning
from ratchet.tasks.inbox.ledger import Ledger
from tests.inbox.colours import rated, rows_of, send

pytestmark = pytest.mark.xdist_group("inbox")


@pytest.fixture(autouse=True)
def without_training(monkeypatch):
    monkeypatch.setattr(Learning, "_train", lambda *_: None)


def stored(home, batch, name="rows.jsonl"):
    return [row for _, row in read_rows(Ledger(home).folder(batch.name) / name)]


def opened(home, batch):
    config = Learning(Runner(home), "laptop", ())._planner().plan(batch).config
    return home.open_environment(batch.name, config.envs[batch.name])


def test_each_bad_file_is_set_aside_with_its_cause_and_stays_where_it_is(home, learn):
    causes = {
        send(home, "empty.jsonl", []): "at least one row",
        send(home, "unanswered.jsonl", [*rows_of("green", [1]), {"prompt": "green 2"}]): "line 2",
        send(home, "mixed.jsonl", [*rows_of("green", [1]), *rated("green", [2], 1)]): "first one's kind",
        send(home, "stars.jsonl", rated("green", [1], 5)): "a rating is from 0 to 1",
        send(home, "words.jsonl", rated("green", [1], "good")): "its rating must be a number",
        send(home, "notes.txt", rows_of("green", [1])): "files that end in",
        send(home, "loses.jsonl", [{"task": "none", "actions": ["x"]}]): "not a training task",
        (cut := send(home, "cut.jsonl", [])): "colours/cut.jsonl",
    }
    cut.write_text('{"prompt": "green 1", "answer": "g"}\n{"prompt": "gre')
    send(home, "good.jsonl", rows_of("green", range(50)))
    reasons = {name: batch.reason for batch in learn().settled for name in batch.files.values()}
    assert [
        (file.name, file.exists()) for file, cause in causes.items() if cause not in reasons[f"colours/{file.name}"]
    ] == []
    assert [len(batch.rows) for batch in Ledger(home).batches() if batch.outcome == "untrained"] == [50]
    assert learn().settled == []


def test_small_files_wait_for_more_and_are_pooled_whatever_their_form_and_ids(home, learn, said):
    numbered = [row | {"id": number} for number, row in enumerate(rows_of("green", range(30)))]
    folder = send(home, "a.jsonl", numbered).parent
    for passing in (".b.jsonl", "b.jsonl.part", "~$b.xlsx"):
        send(home, passing, rows_of("white", range(50)))
    learn()
    assert (Ledger(home).batches(), "colours: 30 new tasks wait, since a batch needs 50." in said.said) == ([], True)
    lines = ["ID;Prompt;Answer", *(f"{number};grün {number};g" for number in range(30))]
    (folder / "b.csv").write_text("\r\n".join(lines), encoding="utf-8-sig")
    learn()
    [batch] = Ledger(home).batches()
    prompts = {row.goal for row in opened(home, batch).table.rows.values()}
    assert prompts == {f"{colour} {number}" for colour in ("green", "grün") for number in range(30)}


def test_no_known_row_comes_again_and_no_held_out_task_is_given_away(home, learn):
    send(home, "a.jsonl", rows_of("green", range(60)))
    learn()
    earlier = [
        home.open_environment(
            "colours", Learning(Runner(home), "laptop", ())._planner().config_with("colours").envs["colours"]
        )
    ]
    earlier += [opened(home, Ledger(home).batches()[0])]
    training = {env.goal_of_task(task) for env in earlier for task in env.all_tasks("train")}
    asked = [*rows_of("red", range(100, 180)), *rows_of("green", range(60))]
    send(home, "again.jsonl", [*asked, *(row | {"answer": "x"} for row in asked)])
    talks = [*rated("red", range(100, 180), True), *rated("green", range(60), "0.9")]
    system = [{"role": "system", "content": "Be brief."}]
    send(home, "rated.jsonl", [row | {"messages": system + row["messages"]} for row in talks])
    learn()
    _, tasks, conversations = (stored(home, batch) for batch in Ledger(home).batches())
    wanted = training & {row["prompt"] for row in asked}
    assert {(row["prompt"], row["answer"]) for row in tasks} == {(prompt, "x") for prompt in wanted}
    assert {row["messages"][1]["content"] for row in conversations} == wanted


def test_demonstrations_wait_for_their_tasks_and_join_their_batch(home, learn):
    tasks = [row | {"id": row["prompt"], "split": "train"} for row in rows_of("green", range(60))]
    tasks[0]["split"], tasks[1]["split"] = "test", "validation"
    send(home, "a.jsonl", tasks[:20])
    send(home, "shown.jsonl", [{"task": "green 5", "actions": ["g"]}])
    assert learn().settled == []
    send(home, "b.jsonl", tasks[20:])
    learn()
    [batch] = Ledger(home).batches()
    assert [one["task"] for one in stored(home, batch, "demonstrations.jsonl")] == ["green 5"]
    assert opened(home, batch).settings.demonstrations.name == "demonstrations.jsonl"


def test_a_file_that_lacks_a_column_which_the_users_reward_may_read_spoils_no_other(home, learn):
    (home.root / "colour_reward.py").write_text("def won(row, messages):\n    return float(bool(row['answer']))\n")
    send(home, "a.jsonl", rows_of("green", range(50)))
    send(home, "b.jsonl", [{"prompt": "teal 1", "label": "t"}])
    [refused] = learn("envs.colours.reward=colour_reward:won").settled
    assert "it lacks the columns ['answer']" in refused.reason
    assert (home.private / "inbox-checks" / refused.name / "index.html").is_file()


def test_a_batch_is_trained_as_the_champion_was_unless_a_setting_says_otherwise(home, learn):
    send(home, "a.jsonl", rows_of("green", range(50)))
    send(home, "b.jsonl", rated("pink", range(50), 1))
    learn()
    params = home.root / "params.yaml"
    usual = params.read_text()
    params.write_text(usual.replace("3.0e-3", "1.0e-6"))
    try:
        planner = Learning(Runner(home), "laptop", ["method.supervision.delta=0.25"])._planner()
        tasks, talks = (planner.plan(batch).config.stages[-1] for batch in Ledger(home).batches())
    finally:
        params.write_text(usual)
    assert (tasks.train.learning_rate, tasks.method.supervision.delta) == (3e-3, 0.25)
    assert (talks.method.supervision.kind, talks.method.retention.kind) == ("sft", "live")


def test_a_key_without_its_kind_does_not_pass_to_a_stage_of_conversations(home):
    stage = ["envs.talk={use: conversations, file: colours.jsonl}", "stages=[{env: talk}]"]
    assert (
        load_config(home.root, "laptop", [*stage, "method.supervision.delta=0.5"]).stages[0].method.supervision.kind
        == "sft"
    )


def test_a_file_in_no_environments_folder_is_named_and_taken_once_it_is_moved(home, learn):
    file = send(home, "a.jsonl", rows_of("green", range(50)), env="colors")
    [failure] = learn().failures
    assert "colors/a.jsonl is in no environment's folder. Did you mean colours?" in failure
    file.parent.rename(file.parent.with_name("colours"))
    assert (learn().failures, len(Ledger(home).batches())) == ([], 1)


@pytest.mark.parametrize("inbox", ["elsewhere", "https://127.0.0.1/inbox", "s3://", "params.yaml"])
def test_an_inbox_that_cannot_be_one_is_refused(home, inbox):
    with pytest.raises(RatchetError, match="inbox"):
        inbox_folder(home, inbox)


def test_a_malformed_s3_endpoint_is_named(home, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "no address")
    with pytest.raises(RatchetError, match=r"cannot be read.*no address"):
        inbox_folder(home, "s3://bucket/inbox")


def test_a_record_of_a_later_release_is_refused(home, learn):
    (Ledger(home).folder("later")).mkdir()
    (Ledger(home).folder("later") / "batch.json").write_text('{"version": 2, "name": "a", "env": "b", "files": {}}')
    with pytest.raises(RatchetError, match="Upgrade Ratchet"):
        learn()


@pytest.mark.parametrize("env", ["teams", "colour_doors:ColourDoors", "my-teams"])
def test_a_batchs_name_leads_back_to_its_environment(env):
    known = ["other", env, first := batch_name(env, 1)]
    assert [fed_environment(name, known) for name in (env, first, batch_name(first, 2))] == [env] * 3
