"""What an earlier release stored is opened whole, and still means the same."""

import shutil

import pytest
import torch
from pydantic import TypeAdapter
from safetensors.torch import load_file

from ratchet.common.errors import RatchetError
from ratchet.config.loading import load_config, load_layer
from ratchet.config.space import Space
from ratchet.judges.labelled import read_labelled
from ratchet.models.learning.learner import TorchLearner
from ratchet.models.learning.state_files import read_state
from ratchet.models.loading.adapter_base import base_of
from ratchet.models.policy import Policy
from ratchet.probes.readings import read_readings
from ratchet.results.arm_lookup import find_arms
from ratchet.results.branching import plan_run
from ratchet.results.comparison import compare
from ratchet.results.garbage import collect_garbage
from ratchet.results.history import read_history
from ratchet.results.lookup import find_bank
from ratchet.results.own_files import edits_within, own_files_within
from ratchet.results.recording import read_training_episodes
from ratchet.results.report import render_report
from ratchet.results.summary import Summary
from ratchet.skills.bank import Decision
from ratchet.skills.formats import read_bank
from ratchet.storage.files import content_digest, read_model, read_records, write_json
from ratchet.tasks.agents.evaluation import measure
from ratchet.tasks.agents.snapshot import Snapshot
from ratchet.tasks.agents.stored_agent import StoredAgent
from ratchet.tasks.checks.data_checks import findings
from ratchet.tasks.experiments.search import Search
from ratchet.training import demonstrations
from ratchet.training.evaluation import Evaluation, Outcome
from ratchet.training.own_demonstrations import load_own
from tests.compatibility.stored import download, has, imported_shop, place, stopped_run, written
from tests.helpers import Noted


def first_env(workspace):
    [(name, settings)] = load_config(workspace.root).envs.items()
    return workspace.open_environment(name, settings)


def stored(workspace, key):
    return workspace.store.get(key, lambda folder: pytest.fail(f"{key} is computed again"))


def without_version(record):
    return {key: value for key, value in record.items() if key != "version"}


def log_probs(learner, rows):
    return [value for row in learner.score(rows) for value in row]


def test_a_stopped_run_trains_on_from_its_checkpoint(old):
    state_file, progress, adam_steps = place(old.root, "learner.pt"), Noted(), {}
    before = written(state_file.parent.with_name("progress.json"))

    def note_the_optimiser(history):
        for file in old.private.glob("resume/*/step-*/learner/learner.pt"):
            adam_steps[file.parent.parent.name] = int(read_state(file)["optimiser"]["state"][0]["step"])

    with stopped_run(old, progress=progress) as run:
        assert run.kept == ["base", "first"]
        result = run.train(1, note_the_optimiser)
    assert (progress.trained(), progress.steps) == (["second"], [3, 4])
    assert adam_steps == {"step-000002": 2, "step-000004": 4}
    history = read_history(result)
    assert history[:2] == before["history"]
    # Each kind goes on from its state. An unfitted value head would say 0.5 everywhere, and so err by 0.25.
    assert history[0]["credit/value_error"] == 0.25 != history[2]["credit/value_error"]
    [energy] = (name for name in history[0] if name.startswith("energy/"))
    assert history[1][energy] < history[2][energy] < 5 * history[1][energy]
    audits = [[(one.stage, one.step) for one in skill.history] for skill in read_bank(result).skills]
    assert audits == [[("first", 2), ("first", 4)], [("second", 2), ("second", 4)]]


def test_a_setting_that_ratchet_has_gained_since_does_not_stop_a_run_unless_it_is_set(old):
    record = written(file := place(old.root, "run.json"))
    for stage in (*record["settings"]["stages"], *record["identity"]["stages"]):
        del stage["train"]["max_grad_norm"]
    write_json(file, record)
    for change in ("train.max_grad_norm=2", "model.lora={}"):
        with pytest.raises(RatchetError, match=change.partition("=")[0]), stopped_run(old, change):
            pass
    with stopped_run(old) as run:
        assert run.kept == ["base", "first"]


def test_a_checkpoint_gives_the_weights_that_were_saved(old):
    start, learner_folder = Snapshot.of(old.root / "runs/stopped/first"), place(old.root, "learner.pt").parent
    learner = TorchLearner(Policy.load(start.model, load_config(old.root).model))
    [(env, memory)] = start.read_memory().envs.items()
    saved = pytest.approx(written(learner_folder.with_name("progress.json"))["kinds"][-1]["latest"][env], abs=1e-4)
    assert log_probs(learner, memory.probes) != saved
    learner.load_state(learner_folder)
    assert log_probs(learner, memory.probes) == saved


@pytest.mark.parametrize("run", ["stopped", "adapted"])
def test_a_stages_model_gives_the_probabilities_in_its_memory(old, run):
    stage, settings = Snapshot.of(old.root / "runs" / run / "first"), load_config(old.root).model
    [memory] = stage.read_memory().envs.values()
    rows = [*memory.probes, *memory.successes]
    remembered = [value for row in rows for value in row.sampled_log_probs]
    policy = Policy.load(stage.model, settings)
    assert len(remembered) > 3
    assert log_probs(TorchLearner(policy), rows) == pytest.approx(remembered, abs=1e-4)
    assert "Leave by the right door." in policy.codec.decode(rows[0].tokens)


def test_an_adapter_is_trained_further_from_its_own_weights(old):
    folder = old.root / "runs/adapted/first/model"
    trained = Policy.load(folder, load_config(old.root, "laptop", ["model.lora={}"]).model).trainable()
    saved = load_file(folder / "adapter_model.safetensors")
    assert [name.replace(".default", "") for name in trained] == list(saved)
    assert all(torch.equal(*pair) and pair[0].any() for pair in zip(trained.values(), saved.values(), strict=True))


def test_an_adapter_finds_its_pinned_base_and_a_run_knows_its_own_files(old):
    if not has(old.root, "base.json"):
        pytest.skip("These formats are newer than this fixture.")
    assert base_of(place(old.root, "base.json").parent).source == str(old.root / "tiny")
    [module] = old.root.glob("*.py")
    listed = own_files_within(old.root / "runs/adapted")
    assert (list(listed), edits_within(old.root / "runs/adapted", old.root)) == ([module.name], {})


@pytest.mark.parametrize(("origin", "rank", "skills"), [("adapted", 1, "none"), ("stopped/first", None, "slim")])
def test_a_new_run_is_planned_from_an_old_one(old, origin, rank, skills):
    plan = plan_run(old.root, "laptop", ["stages.0.name=next"], origin)
    assert plan.inherited == {row: old.root / "runs" / origin.partition("/")[0] / row for row in ("base", "first")}
    assert [(one.name, one.method.skills.kind) for one in plan.config.stages] == [("first", skills), ("next", "none")]
    assert (plan.config.model.pocket.width, getattr(plan.config.model.lora, "rank", None)) == (8, rank)


def test_metrics_episodes_and_history_agree_and_make_a_report(old):
    run = old.root / "runs/adapted"
    summary, history = read_model(run / "metrics.json", Summary), read_history(run / "first")
    assert (
        without_version(written(run / "metrics.json")).items()
        <= summary.model_dump(mode="json", exclude_unset=True).items()
    )
    assert history == list(map(without_version, written(run / "first/history.jsonl")))
    assert len(history) == 4
    for row, [success] in zip(summary.rows, summary.success, strict=True):
        outcomes = list(read_records(run / row / "episodes.jsonl", TypeAdapter(Outcome)))
        assert Evaluation(outcomes=outcomes, lost=0).success == success
    evaluation = read_model(stored(old, "evaluation") / "evaluation.json", Evaluation)
    assert evaluation.outcomes == outcomes
    assert {one.goal for one in evaluation.transcripts} == {"Leave by the right door."}
    assert "after first" in render_report(summary, {"first": history})


def test_a_runs_probe_readings_give_the_values_in_its_metrics(old):
    run = old.root / "runs/adapted"
    summary = read_model(run / "metrics.json", Summary)
    readings = [read_readings(run / row) for row in summary.rows]
    assert len(summary.probes) == has(old.root, "probes.json")
    for column in summary.probes:
        assert [row[column.name].value for row in readings] == column.values


def test_a_runs_bank_has_the_decisions_of_its_lifecycle(old):
    bank = read_bank(find_bank("stopped", old))
    [skill], [seed], [retrieval] = bank.skills, read_bank(old.root / "bank.json").skills, bank.retrieval.values()
    assert skill.text == seed.text == "Read first: Read it. When: Always."
    assert skill.history == list(read_records(place(old.root, "lifecycle.jsonl"), TypeAdapter(Decision)))
    assert [(one.step, one.measurement.pairs, one.exposure) for one in skill.history] == [(2, 4, 4), (4, 4, 8)]
    assert retrieval.embedder == "runs/adapted/base/model"


def test_demonstrations_still_win_and_labels_still_play(old):
    env = first_env(old)
    known = load_own(env, stored(old, "demonstrations") / "demonstrations.jsonl").kept
    assert [one.reasons for one in known] == [("The note may say which door it is.", "The note names this door.")] * 8
    assert list(findings(stored(old, "checks")).values()) == [[], [], []]
    [labelled] = read_labelled(place(old.root, "labels.jsonl"))
    assert labelled.turns == [("read note", "exploration")]
    assert labelled.played(env).turns[0].action == "read note"


def test_a_shared_result_is_downloaded_whole(old, tmp_path):
    assert download(old, tmp_path / "fetched")
    assert content_digest(tmp_path / "fetched") == content_digest(stored(old, "demonstrations"))


def test_a_registered_agent_has_its_settings(old):
    folder = old.root / "runs/adapted/first"
    shutil.copy(old.root / "agent.json", folder)
    agent = StoredAgent.of(folder)
    config = agent.config(old.root)
    assert agent.snapshot == Snapshot.of(folder)
    assert ([stage.name for stage in config.stages], config.model.lora.targets) == (["first"], ("q_proj",))


def test_an_export_gives_its_recorded_score(old):
    measured = measure(old, str(old.root / "exported"))
    [recorded] = written(place(old.root, "agent.json"))["scores"].values()
    assert list(measured.recorded.values()) == measured.summary.success[0] == [recorded["success"]]


def test_a_study_is_compared_and_its_training_episodes_are_read(old):
    [difference] = compare(find_arms(["study"], old.root)).differences
    runs = (written(old.root / f"runs/study/{name}-seed0/metrics.json") for name in ("grpo", "tsrl"))
    assert [difference.baseline, difference.value] == [run["success"][-1][0] for run in runs]
    file = place(old.root, "training-episodes.jsonl")
    assert [one.model_dump() for one in read_training_episodes(file.parent)] == written(file) != []


def test_a_sweep_has_its_trials_and_its_best_profile(old):
    results, key = written(place(old.root, "sweep.json")), "method.supervision.delta"
    layer = load_layer(old.root, "laptop", [f"sweep.space={{{key}: [0.0, 0.5]}}"])
    search = Search(old.root / "runs/swept", Space(old.root, layer))
    trials = [(one.params, one.user_attrs["scores"]["objective"]) for one in search.finished()]
    assert trials == [(row["settings"], row["objective"]) for row in results["trials"]]
    assert {settings[key] for settings, _ in trials} == {0.0, 0.5}
    assert [one.number for one in search.best()] == results["best"]
    assert load_config(old.root, "swept-best").stages[0].method.supervision.delta == search.best()[0].params[key]


def test_an_imported_shop_keeps_the_goals_and_prices_that_were_drawn_for_it(old):
    folder = place(old.root, "imported.json").parent
    goals, prices = written(folder / "goals.jsonl"), written(folder / "prices.json")
    with imported_shop(old) as env:
        assert env.data.origin == "official"
        assert {asin: env.shop.product(asin).price for asin in prices} == prices
        tasks = env.all_tasks("test")
        assert [env.start(task).goal for task in tasks] == [goal["instruction_text"] for goal in goals]
        assert demonstrations.record(env, tasks[0])


def test_gc_removes_nothing_that_its_runs_need_and_frees_the_checkpoint_of_a_deleted_one(old):
    before, checkpoints = content_digest(old.root), place(old.root, "checkpoint").parents[1]
    assert (collect_garbage(old, dry_run=False).folders, content_digest(old.root)) == ([], before)
    shutil.rmtree(old.root / "runs/stopped")
    assert [one.folder for one in collect_garbage(old, dry_run=False).folders] == [checkpoints]
