"""Batches that are really trained, from the champion in a real registry."""

import json
from contextlib import chdir

import pytest

from ratchet.agent import Agent
from ratchet.common.errors import OutageError, RatchetError
from ratchet.tasks.inbox import learning
from ratchet.tasks.inbox.ledger import Ledger
from ratchet.training.demonstrations import read_demonstrations
from tests.inbox.colours import rated, rows_of, send

pytestmark = pytest.mark.xdist_group("inbox")


def answers(home, *prompts):
    with chdir(home.root), Agent("models:/colours@champion") as agent:
        return [agent.reply([{"role": "user", "content": prompt}])["content"] for prompt in prompts]


def outcomes(report):
    return [batch.outcome for batch in report.settled]


def test_each_batch_is_learned_once_and_all_earlier_ones_are_kept(home, learn, said, registry):
    send(home, "green.jsonl", rows_of("green", range(100, 180)))
    send(home, "broken.jsonl", [{"question": "green 1"}])
    send(home, "rated.jsonl", [*rated("yellow", range(100, 180), 1), *rated("white", range(100, 180), 0)])
    report = learn()
    assert outcomes(report) == ["set aside", "promoted", "promoted"]
    assert answers(home, "red 123", "blue 177", "green 142", "yellow 111") == ["r", "b", "g", "y"]
    assert answers(home, "white 111") != ["w"]
    # However many stages the champion has had, a run measures the base, the champion and the new agent.
    metrics = json.loads((home.root / "runs" / report.settled[-1].run / "metrics.json").read_text())
    assert [len(row) for row in metrics["success"]] == [3, 3, 3]

    trained = said.trained()
    assert (outcomes(learn()), said.trained()) == ([], trained)
    registry.use(registry.find("1"), "a test")
    assert (outcomes(learn()), registry.champion().version) == ([], 1)


def test_a_batch_that_does_harm_is_not_promoted_and_its_rows_poison_no_later_one(home, learn, registry):
    wrong = rows_of("red", range(200, 300), answer="x")
    send(home, "growing.jsonl", wrong)
    report = learn("method.retention.kind=none", "train.steps=15")
    assert (outcomes(report), report.harmful, registry.champion().version) == (["not promoted"], report.settled, 1)
    assert "colours fell by" in report.harmful[0].reason

    send(home, "growing.jsonl", [*wrong, *rows_of("pink", range(100, 160))])
    [batch] = learn().settled
    assert (batch.outcome, len(batch.rows), answers(home, "red 250", "pink 101")) == ("promoted", 60, ["r", "p"])


def test_a_rollback_during_the_training_keeps_its_result_from_the_alias(home, learn, said, registry, monkeypatch):
    send(home, "a.jsonl", rows_of("mauve", range(100, 160)))
    assert outcomes(learn()) == ["promoted"]
    send(home, "b.jsonl", rows_of("cyan", range(100, 160)))
    monkeypatch.setattr(said, "update", lambda done, _: done == 1 and registry.use(registry.find("1"), "someone"))
    [batch] = learn("train.steps=2").settled
    assert (batch.outcome, registry.champion().version) == ("not promoted", 1)
    assert "which was withdrawn" in batch.reason


def test_demonstrations_make_a_stage_on_each_environment_whose_tasks_they_are_of(home, learn, said):
    send(home, "a.jsonl", rows_of("olive", range(100, 160)))
    [tasks] = learn().settled
    talks = [*rated("red", range(100, 180), 1), *rated("olive", range(100, 160), 1)]
    for row in talks:
        row["messages"][1]["content"] += "."
    send(home, "shown.jsonl", [{"messages": row["messages"]} for row in talks])
    batches = learn("train.steps=1").settled
    assert [(batch.env, batch.kind) for batch in batches] == [
        (env, "demonstrations") for env in (tasks.name, "colours")
    ]
    assert f"colours/shown.jsonl: {sum(len(batch.rows) for batch in batches)} of 140 demonstrations" in "".join(
        said.said
    )
    merged = read_demonstrations(Ledger(home).folder(batches[1].name) / "demonstrations.jsonl")
    assert (len(merged), sum("r." in one.actions[0] for one in merged)) == (132, len(batches[1].rows))


@pytest.mark.parametrize(("error", "last"), [(RatchetError, "set aside"), (OutageError, "untrained")])
def test_a_batch_that_cannot_be_trained_blocks_none_and_only_an_outage_is_waited_out(
    home, learn, monkeypatch, error, last
):
    def execute(plan, *_):
        tried.append(plan.config.stages[-1].name)
        raise error("It broke.")

    tried = []
    monkeypatch.setattr(learning, "execute", execute)
    send(home, "a.jsonl", rows_of("green", range(50)))
    assert "It broke." in learn().failures[0]
    send(home, "b.jsonl", rows_of("pink", range(50)))
    assert (len(learn().failures), len(learn().failures)) == (2, 2)
    first, second = Ledger(home).batches()
    assert tried == [one.name for one in (first, second, first, second, first)]
    assert (first.outcome, second.outcome) == (last, "untrained")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("registry.name=other", "no champion to learn from"),
        ("registry.enabled=false", "registry.enabled must be true"),
        ("model.name=other", "the settings name another"),
    ],
)
def test_settings_without_that_champion_are_refused_and_settle_nothing(home, learn, setting, message):
    send(home, "a.jsonl", rows_of("green", range(50)))
    with pytest.raises(RatchetError, match=message):
        learn(setting)
    assert Ledger(home).batches() == []
