"""The five axes together, mixed stages, and the papers' profiles, through the pipeline's own steps."""

import json
from itertools import combinations, product

import pytest
from pydantic import ValidationError

from ratchet.common.errors import RatchetError
from ratchet.config.loading import load_config
from ratchet.config.model import POCKET_MARKER
from ratchet.judges.labelled import SHIPPED, read_labelled
from ratchet.methods.settings import AXES, MethodSettings
from ratchet.results.history import read_history
from ratchet.storage.files import content_digest
from ratchet.tasks.checks.judging import judge_warnings
from ratchet.tasks.runtime.runtime import Runtime
from ratchet.tasks.tracking.tracker import Tracker
from tests.helpers import (
    DOORS,
    Noted,
    completion,
    make_workspace,
    ratchet,
    run_plainly,
    serving,
    tracked_runs,
    trained_stage,
)

EVERYTHING = ("dapo", "tsrl", "triage", "slim", "live")
# `live` does all that `distil` does, and `guard` all that `replay` does. The others do not touch a step's samples.
RETENTIONS = ("none", "live", "guard")
OTHER = "other:Other"
BANK = {"general_skills": [{"skill_id": "a", "title": "read note", "principle": "Read.", "when_to_apply": "Always."}]}


def goes_together(kinds):
    try:
        return MethodSettings(**{axis: {"kind": kind} for axis, kind in zip(AXES, kinds, strict=True)})
    except ValidationError:
        return None


def pairwise_cover():
    """Greedy: each method brings as many pairs of kinds as possible that no earlier one had."""
    kinds = {name: axis.kinds for name, axis in AXES.items()} | {"retention": RETENTIONS}
    methods = list(filter(goes_together, product(*kinds.values())))
    pairs = {one: set(combinations(enumerate(one), 2)) for one in methods}
    cover, missing = [EVERYTHING], set().union(*pairs.values()) - pairs[EVERYTHING]
    while missing:
        cover.append(max(methods, key=lambda one: len(pairs[one] & missing)))
        missing -= pairs[cover[-1]]
    return cover


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    workspace = make_workspace(tmp_path_factory.mktemp("combinations") / "my wörk space")
    (workspace.raw_data / "sample" / "skills").mkdir(parents=True)
    (workspace.root / "other.py").write_text("from colour_doors import ColourDoors\n\nclass Other(ColourDoors): ...\n")
    (workspace.root / "bank.json").write_text(json.dumps(BANK))
    return workspace


def settings_for(kinds, env=OTHER):
    """A plain first stage, which every method shares, and then the method's own."""
    method = {axis: {"kind": kind} for axis, kind in zip(AXES, kinds, strict=True)}
    method["skills"] |= {} if kinds[3] == "none" else {"bank": "bank.json"}
    method["retention"] |= {"guard": {"threshold": 0}, "live": {"watch": {"every": 2, "tasks": 4}}}.get(kinds[4], {})
    stages = [{"env": DOORS}, {"env": env, "name": "second", "method": method, "train": {"checkpoint_every": 1}}]
    return f"stages={json.dumps(stages)}", f"envs={json.dumps({OTHER: {'max_turns': 3, 'evaluation_tasks': 8}})}"


def interrupt(history):
    if len(history) == 3:
        raise KeyboardInterrupt


@pytest.mark.parametrize("kinds", pairwise_cover(), ids="+".join)
def test_every_pair_of_kinds_trains_and_resumes_exactly(home, tmp_path, kinds):
    unbroken = trained_stage(home, *settings_for(kinds))
    unbroken = unbroken.rename(tmp_path / "unbroken")
    history = read_history(unbroken)
    assert history[-1][f"drift/{DOORS}"] > 0
    assert (f"retention/fallen/{DOORS}" in history[-1]) == (kinds[4] == "guard")
    assert (f"retention/replayed_success/{DOORS}" in history[-1]) == (kinds[4] == "live")
    with pytest.raises(KeyboardInterrupt):
        trained_stage(home, *settings_for(kinds), on_step=interrupt)
    resumed = trained_stage(home, *settings_for(kinds))
    for part in ("model", "skills.json", "memory.json"):
        assert content_digest(resumed / part) == content_digest(unbroken / part)
    assert read_history(resumed)[-1][f"energy/{DOORS}"] == history[-1][f"energy/{DOORS}"]


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("{supervision: {kind: sft}}", "needs backbone.kind=none"),
        ("{backbone: {kind: none}}", "must be sft or iterative_sft, not tsrl"),
        ("{backbone: {kind: none}, supervision: {kind: sft}, credit: {kind: triage}}", "there is no backbone"),
        ("{backbone: {kind: dapo}, supervision: {kind: luffy}}", "takes grpo, not dapo"),
        ("{backbone: {kind: none}, supervision: {kind: sft}, skills: {kind: accumulate}}", "plays no episodes"),
        ("{supervision: {kind: luffy}, credit: {kind: value}}", "does not judge"),
        ("{skills: {kind: slim, writer: {model: m}}}", "writer.kind is missing"),
        ("{supervision: {kind: sft_then_rl, sft_steps: 4}}", "no step is left"),
        ("{supervision: {kind: tsrl, source: teacher}}", "go together"),
        ("{supervision: {kind: tsrl, label_visited: true}}", "an expert that can be asked"),
        ("{credit: {kind: value, judge: {kind: embedded}}}", "no setting method.credit.judge"),
        ("{credit: triage}", "should hold `key: value`"),
    ],
)
def test_a_method_that_means_nothing_is_refused_at_load(home, method, message):
    with pytest.raises(RatchetError, match=message):
        load_config(home.root, "laptop", [f"method={method}"])


def test_defaults_hold_for_every_kind_that_takes_them(home):
    changes = ["stages=[{env: searchqa}, {env: webshop}]", "method={backbone: {kind: dapo}, credit: {kind: triage}}"]
    methods = [stage.method for stage in load_config(home.root, "laptop", changes).stages]
    assert [(one.backbone.kl, one.backbone.std_floor, one.credit.weight) for one in methods] == [
        (0, 0.1, 0.4),
        (0, 1, 0.2),
    ]


def test_a_baseline_keeps_its_rivals_settings_but_not_at_the_cost_of_its_own(home):
    def method(profile, *changes):
        return load_config(home.root, profile, changes).stages[0].method

    assert method("triage-7b", "method.credit.kind=scalar").credit.judge.kind == "llm"
    assert method("slim-4b", "method.skills.kind=accumulate").skills.retrieval.min_cosine == 0.45
    (home.root / "rival.yaml").write_text("method: {backbone: {kind: grpo, clip_high: 1.2, std_floor: 0}}")
    dapo = method(str(home.root / "rival.yaml"), "model.name=some/model", "method.backbone.kind=dapo").backbone
    assert (dapo.std_floor, dapo.clip_high) == (0, 1.28)
    assert method("laptop", "method.credit={kind: triage, judge: {discoveries: 3}}").credit.judge.discoveries == 3


def test_a_solver_that_the_environment_lacks_is_named_before_training(home):
    (home.root / "mute.py").write_text(
        "from colour_doors import ColourDoors\n\nclass Mute(ColourDoors):\n    def expert(self, task): return None\n"
    )
    with pytest.raises(RatchetError, match="has no expert"):
        run_plainly(home, "stages=[{env: 'mute:Mute'}]", "method.supervision.source=solver")


def test_drift_and_retention_reach_mlflow_and_the_report(home):
    progress = Noted()
    run = run_plainly(home, *settings_for(EVERYTHING), "registry.enabled=false", name="all", progress=progress)
    assert f"<b>{DOORS}</b> during second" in run.folder.report.read_text()
    logged = {name.partition("/")[0] for name in tracked_runs(Tracker(home).client, "stage")[-1].data.metrics}
    assert {"drift", "earlier", "energy", "retention", "roles", "dapo", "skills", "turns_to_finish"} <= logged
    assert any(f"{OTHER} defines no `progress`" in line for line in progress.said)


def test_a_mixed_stage_trains_on_each_environment_in_every_update(home):
    run = run_plainly(home, *settings_for(EVERYTHING, env=[DOORS, OTHER]), name="mixed")
    for step in read_history(run.folder.path / "second"):
        assert step["success"] == pytest.approx((step[f"success/{DOORS}"] + step[f"success/{OTHER}"]) / 2)
    metrics = json.loads(run.folder.metrics.read_text())
    assert (metrics["trained"], metrics["forgetting"]) == ([[0], [0, 1]], None)
    assert metrics["acc"] == pytest.approx(sum(metrics["success"][-1]) / 2)
    snapshot = run.snapshot(2)
    assert [*snapshot.read_memory().envs] == [skill.env for skill in snapshot.read_bank().skills][:2] == [DOORS, OTHER]


def test_a_mixed_stages_loss_is_the_mean_of_its_environments(home):
    sft = "method={backbone: {kind: none}, supervision: {kind: sft}}"
    alone, mixed = (
        read_history(trained_stage(home, sft, f"stages={json.dumps([{'env': env, 'name': 's'}])}"))[0]["loss/total"]
        for env in (DOORS, [DOORS, OTHER])
    )
    assert mixed == pytest.approx(alone, rel=1e-5)


@pytest.fixture(scope="module")
def shop(tmp_path_factory, samples):
    """A workspace with all the sample data."""
    workspace = make_workspace(tmp_path_factory.mktemp("profiles") / "work")
    workspace.raw_data.mkdir(parents=True)
    (workspace.raw_data / "sample").symlink_to(samples)
    return workspace


def always(role):
    return lambda request: completion({"role": role})


@pytest.mark.parametrize("profile", ["tsrl-7b", "tsrl-deepsearch-32b", "slim-4b", "triage-7b"])
def test_a_papers_profile_trains_with_a_toy_model(shop, policy, tmp_path, profile):
    (shop.root / "params.yaml").write_text("stages: [{env: alfworld}]")
    assert {stage.method.retention.kind for stage in load_config(shop.root, profile).stages} == {"none"}
    # Without its marker, it is prompted as any pretrained model is.
    delattr(policy.model.config, POCKET_MARKER)
    policy.save(tmp_path / "toy")
    envs = {name: {"train_tasks": 2, "evaluation_tasks": 2} for name in load_config(shop.root, profile).envs}
    envs |= {"scienceworld": envs["scienceworld"] | {"simulators": 1}} if "scienceworld" in envs else {}
    envs = {name: values | {"max_turns": 6} for name, values in envs.items()}
    small = ["train={steps: 1, tasks: 1, group_size: 2}", "prompt.max_reply_tokens=4", f"envs={json.dumps(envs)}"]
    small.append("probes=[]")
    with serving(always("regression")) as (url, requests):
        swaps = {
            "slim-4b": "method.skills.retrieval.embedder=sentence-transformers/all-MiniLM-L6-v2",
            "triage-7b": f"method.credit.judge.url={url}",
        }
        result = trained_stage(
            shop, f"model.name={tmp_path / 'toy'}", *small, swaps.get(profile, "seed=0"), profile=profile
        )
    [step] = read_history(result)
    assert (step["gradient_norm"] > 0, bool(requests)) == (True, profile == "triage-7b")
    assert bool((result / "lifecycle.jsonl").read_text()) == (profile == "slim-4b")


@pytest.mark.parametrize(("role", "is_warned_of"), [("decisive", True), (None, False)])
def test_a_judge_that_misses_regressions_is_named_before_training(shop, role, is_warned_of):
    # A judge that knows which actions were ever labelled regressions is good enough to pass.
    bad = {action for one in read_labelled(SHIPPED) for action, label in one.turns if label == "regression"}

    def respond(request):
        action = json.loads(json.loads(request.body)["messages"][1]["content"])["judged"]["action"]
        return completion({"role": role or ("regression" if action in bad else "decisive")})

    (shop.root / "params.yaml").write_text("stages: [{env: alfworld}]")
    with serving(respond) as (url, _):
        credit = f"method.credit={{kind: triage, judge: {{kind: llm, url: '{url}', model: judge}}}}"
        with Runtime(shop, load_config(shop.root, "laptop", [credit])) as runtime:
            assert any("misses regressions" in line for line in judge_warnings(runtime)) == is_warned_of


def test_the_judge_command_scores_a_users_own_labels(home):
    labels = [{"env": DOORS, "task": 0, "turns": [["read note", "exploration"], ["read note", "no_progress"]]}]
    (home.root / "labels.jsonl").write_text("\n".join(map(json.dumps, labels)))
    scored = json.loads(ratchet("judge", "labels.jsonl", "--json", cwd=home.root).stdout)
    assert [scored["lost"][role]["f1"] for role in ("exploration", "no_progress", "decisive")] == [1, 0, None]
    assert "1.00 (1)" in ratchet("judge", "labels.jsonl", cwd=home.root).stdout
    scalar = ratchet("judge", "labels.jsonl", "--json", "--set", "method.credit.kind=scalar", cwd=home.root).stdout
    assert (json.loads(scalar)["failed"], list(json.loads(scalar)["all"])) == (0, ["regression"])
    (home.root / "labels.jsonl").write_text(json.dumps(labels[0] | {"turns": [["read note", "good"]]}))
    assert "line 1" in ratchet("judge", "labels.jsonl", cwd=home.root, expect=2).stderr
