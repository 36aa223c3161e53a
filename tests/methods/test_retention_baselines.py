"""Weight merging and EWC, against direct computations."""

import shutil
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest
import torch

from ratchet.common.errors import RatchetError
from ratchet.config.loading import load_config
from ratchet.methods.retention.ewc import EwcSettings
from ratchet.methods.retention.merge import MergeSettings
from ratchet.models.learning.learner import TorchLearner
from ratchet.models.learning.optimiser import LocalOptimiser
from ratchet.models.policy import Policy, add_adapter
from ratchet.training.loop import train
from ratchet.training.memory import EnvMemory, StoredLesson
from ratchet.training.memory_recorder import MemoryRecorder
from ratchet.training.samples import CrossEntropy, Sample, Term, text_row
from ratchet.training.stage import Step
from tests.helpers import stage_of, tiny_policy, weights_of

ROWS = [text_row((2, 3), tuple(range(10 + count, 10 + 2 * count))) for count in (1, 2, 3, 4, 5)]
OLD = {"old": EnvMemory(successes=ROWS)}
NEW = Sample(text_row((4,), (30, 31)), (Term("imitation", CrossEntropy(), [1, 1], 2),))
SMALL = {"steps": 3, "tasks": 2, "group_size": 2, "checkpoint_every": 1, "lesson_rows": 2, "drift_rows": 2}


def policy_with(lora):
    policy = tiny_policy(lora=lora)
    return Policy(add_adapter(policy.model, policy.settings, 0), policy.tokenizer, policy.settings) if lora else policy


def trained(folder, retention, memory=OLD, lora=None, with_muon=False):
    """A stage of three steps that starts afresh after the first, and so moves the KL reference."""
    policy, method = policy_with(lora), {"supervision": {"kind": "sft_then_rl"}, "retention": retention}
    stage = stage_of(policy, method=method, **SMALL)
    learner = TorchLearner(policy, optimiser=partial(LocalOptimiser, with_muon=with_muon))
    history = train([replace(stage, learner=learner, memory=memory)], folder, 0.4, lambda history: None)
    return weights_of(policy), history


@pytest.fixture(scope="module")
def unprotected(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("unprotected"), {"kind": "none"})[0]


@pytest.mark.parametrize(("share", "earlier", "expected"), [(0.25, 1, 0.25), (None, 2, 1 / 3)])
def test_a_stage_ends_between_its_first_weights_and_its_last(unprotected, tmp_path, share, earlier, expected):
    merged, _ = trained(tmp_path, {"kind": "merge", "share": share}, dict.fromkeys("ab"[:earlier], EnvMemory()))
    start = weights_of(tiny_policy())
    assert (unprotected - start).abs().max() > 1e-3
    torch.testing.assert_close(merged, start + expected * (unprotected - start), rtol=0, atol=2e-7)


@pytest.mark.parametrize("kind", ["merge", "ewc"])
def test_a_stage_with_no_earlier_environment_is_left_alone(unprotected, tmp_path, kind):
    assert trained(tmp_path, {"kind": kind}, {})[0].equal(unprotected)


def test_a_mixed_stage_merges_once_and_plays_and_remembers_with_the_merged_weights(policy, tmp_path):
    method = {"backbone": {"kind": "none"}, "supervision": {"kind": "sft"}, "retention": {"kind": "merge"}}
    stage, start, reached = stage_of(policy, method=method, **SMALL), weights_of(policy), []
    parts = [
        replace(stage, kinds=[*stage.kinds, MemoryRecorder()], memory=OLD, mixed_with=["other"], is_lead=is_lead)
        for is_lead in (True, False)
    ]
    train(parts, tmp_path, 0.4, lambda history: reached.append(weights_of(policy)))
    torch.testing.assert_close(weights_of(policy), start + 2 / 3 * (reached[-1] - start), rtol=0, atol=2e-7)
    for part in parts:
        # A lesson's row has the log-probabilities that the sampler gave, and a probe has the learner's.
        kept = part.kinds[-1].kept
        for row in (kept.lessons[0].row, kept.probes[0]):
            assert row.sampled_log_probs == pytest.approx(stage.learner.score([row])[0], abs=1e-4)


@pytest.mark.parametrize(
    ("kind", "options", "lost_steps"),
    [("merge", {}, 0), ("merge", {"lora": {"rank": 2}}, 1), ("ewc", {"with_muon": True}, 1)],
)
def test_a_resumed_stage_ends_on_the_same_bits(tmp_path, kind, options, lost_steps):
    weights, history = trained(tmp_path, {"kind": kind}, **options)
    if lost_steps:
        shutil.rmtree(tmp_path / "step-000003")
    resumed, again = trained(tmp_path, {"kind": kind}, **options)
    assert resumed.equal(weights)
    assert again[-1].get("loss/consolidation") == history[-1].get("loss/consolidation")
    assert (history[-1].get("loss/consolidation", 0) > 0) == (kind == "ewc")


def gradient_of_log_probs(policy, row):
    tokens = torch.tensor(row.tokens)
    log_probs = policy.model(tokens[None]).logits[0].log_softmax(-1)
    total = sum(log_probs[position - 1, tokens[position]] for position in row.positions)
    return torch.cat([one.flatten() for one in torch.autograd.grad(total, list(policy.trainable().values()))])


@pytest.mark.parametrize("lora", [None, {"rank": 2}])
def test_the_penalty_and_its_gradient_enter_every_optimiser_step(lora, monkeypatch):
    policy, groups, stepped = policy_with(lora), [ROWS[:2], ROWS[2:]], []
    learner, start = TorchLearner(policy), weights_of(policy)
    fisher = sum(
        sum(gradient_of_log_probs(policy, row) ** 2 for row in rows) / targets
        for rows, targets in zip(groups, (3, 12), strict=True)
    )
    learner.consolidate(groups, 500)
    assert learner.update([[NEW]], 1e-2)["loss/consolidation"] == 0
    change = weights_of(policy) - start

    def step(learning_rate):
        stepped.append(torch.cat([weight.grad.flatten() for weight in policy.trainable().values()]))
        return 1.0

    monkeypatch.setattr(learner._optimiser, "step", step)
    metrics = learner.update([[NEW], [NEW]], 0)
    penalty, pull = float(fisher @ change**2 / 2), 500 * fisher * change
    assert metrics["loss/consolidation"] == pytest.approx(penalty, rel=1e-4)
    assert metrics["loss/total"] == pytest.approx(metrics["loss/imitation"] + 500 * penalty, rel=1e-5)
    assert len(stepped) == 2
    for gradient in stepped:
        # Each of the two mini-batches stands for both, which cancels the term's normaliser.
        assert (gradient + gradient_of_log_probs(policy, NEW.row) - pull).norm() < 1e-3 * pull.norm()


def test_the_fisher_is_taken_once_on_lessons_or_else_on_wins(policy):
    stage, calls, said = stage_of(policy), [], []
    lessons = list(map(StoredLesson.of, ROWS[:3], stage.learner.top_tokens(ROWS[:3], 2)))
    memory = {"a": EnvMemory(successes=ROWS[3:], lessons=lessons), "b": EnvMemory(successes=ROWS[4:]), "c": EnvMemory()}
    learner = SimpleNamespace(consolidate=lambda *arguments: calls.append(arguments))
    stage = replace(stage, memory=memory, learner=learner, say=said.append)
    for is_lead, number in ((True, 0), (False, 0), (True, 1)):
        EwcSettings(rows=2, weight=7).build().before_step(replace(stage, is_lead=is_lead), Step(number))
    [([first, second], weight)] = calls
    assert (len(set(first) & set(ROWS[:3])), len(first), second, weight) == (2, 2, ROWS[4:], 7)
    assert said == ["stage cannot protect c, since no episode of it was kept."]


def test_deepspeed_takes_merging_and_refuses_ewc(workspace):
    def loaded(kind):
        engines = "engines={ray: {}, learner: {kind: deepspeed}}"
        return load_config(
            workspace.root, "laptop", [engines, "train.optimiser=adamw", f"method.retention.kind={kind}"]
        )

    assert loaded("merge").stages[0].method.retention == MergeSettings()
    with pytest.raises(RatchetError, match="ewc needs each row's whole gradient"):
        loaded("ewc")
