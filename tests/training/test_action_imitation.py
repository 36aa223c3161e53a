"""`prompt.imitate: action` must hold for every kind of supervision."""

from dataclasses import replace

import pytest

from ratchet.episodes import Episode, Group, Reply
from ratchet.prompts.conversation import NEUTRAL_THOUGHT
from ratchet.prompts.settings import PromptSettings
from ratchet.training.demonstrations import Demonstration, record
from ratchet.training.imitation import correction_rows, demonstrated_turns, demonstration_rows, win_rows
from ratchet.training.rollout import PromptedPolicy
from ratchet.training.stage import Step
from tests.helpers import POCKET_PROMPT, doors, serving, stage_of
from tests.methods.test_supervision import reads_the_note
from tests.prompts.characters import CharacterCodec

CODEC, ACTION_ONLY = CharacterCodec(), PromptSettings(imitate="action")
ENV = doors()
TASK = ENV.tasks("train")[0]
EXPERTS = record(ENV, TASK)
TARGETS = "".join(f"<action>{action}</action>\0" for action in EXPERTS.actions)


def trained_text(rows, codec=CODEC):
    return codec.decode([row.tokens[position] for row in rows for position in row.positions])


@pytest.mark.parametrize("context", ["window", "transcript"])
def test_only_the_action_and_the_end_token_carry_loss(context):
    rows = demonstration_rows(CODEC, PromptSettings(imitate="action", context=context), ENV, TASK, EXPERTS)
    assert trained_text(rows) == TARGETS


def test_by_default_the_experts_reason_carries_loss_too():
    rows = demonstration_rows(CODEC, PromptSettings(), ENV, TASK, EXPERTS)
    assert trained_text(rows).startswith(f"<think>{EXPERTS.reasons[0]}</think><action>")


@pytest.mark.parametrize("reasons", [(), ("", ""), ("Read the note.", "Open that door.")])
def test_the_thought_before_the_action_is_never_empty_and_never_gives_the_action_away(reasons):
    demonstration = Demonstration(task=TASK.id, actions=EXPERTS.actions, reasons=reasons)
    for shown in demonstrated_turns(CODEC, ACTION_ONLY, ENV, TASK, demonstration):
        reply = shown.turn.reply
        assert CODEC.decode(reply.tokens[: reply.context_tokens]) == f"<think>{NEUTRAL_THOUGHT}</think>"


def test_a_token_that_spans_the_two_tags_belongs_to_the_action():
    class Merging(CharacterCodec):
        def encode(self, text):
            return super().encode(text.replace("><", "×"))

    assert trained_text(demonstration_rows(Merging(), ACTION_ONLY, ENV, TASK, EXPERTS)).startswith("×action>read note")


def reasoned_win(codec=CODEC):
    """An episode in which the policy gave the expert's replies, reasons and all."""
    turns = tuple(shown.turn for shown in demonstrated_turns(codec, PromptSettings(), ENV, TASK, EXPERTS))
    with ENV.start(TASK) as session:
        observations = (session.observation, *map(session.step, EXPERTS.actions))
    return Episode(TASK, session.goal, turns, True, 1, 10, "done", observations)


def test_corrections_train_actions_alone():
    agent = PromptedPolicy(CODEC, None, ACTION_ONLY)
    assert trained_text(correction_rows(agent, ENV, reasoned_win(), ENV.expert(TASK))) == TARGETS


def test_a_win_is_imitated_without_its_reasoning_or_its_replies_out_of_format():
    won = reasoned_win()
    garbled = replace(won.turns[0], reply=Reply(CODEC.encode("hm"), (0.0, 0.0)), action=None)
    won = replace(won, turns=(garbled, *won.turns), observations=(won.observations[0], *won.observations))
    assert win_rows(PromptedPolicy(CODEC, None, ACTION_ONLY), ENV, won) == demonstration_rows(
        CODEC, ACTION_ONLY, ENV, TASK, EXPERTS
    )
    assert EXPERTS.reasons[0] in trained_text(win_rows(PromptedPolicy(CODEC, None, PromptSettings()), ENV, won))


def test_it_changes_nothing_where_a_reply_has_no_think_block():
    settings = (POCKET_PROMPT, POCKET_PROMPT.model_copy(update={"imitate": "action"}))
    usual, action_only = (demonstration_rows(CODEC, one, ENV, TASK, EXPERTS) for one in settings)
    assert usual == action_only != []


def stage_with(policy, supervision):
    plays_no_rl = supervision["kind"] in ("sft", "iterative_sft")
    method = {"supervision": supervision} | ({"backbone": {"kind": "none"}} if plays_no_rl else {})
    prompt = PromptSettings(imitate="action", max_prompt_tokens=1000, max_reply_tokens=2)
    return stage_of(policy, doors(train_tasks=2), method, prompt, tasks=2, group_size=2)


def imitated_texts(stage):
    step = Step(0)
    for hook in ("before_step", "gather", "score", "add_samples"):
        for kind in stage.kinds:
            getattr(kind, hook)(stage, step)
    rows = [sample.row for sample in step.samples if sample.terms[0].name in ("imitation", "expert")]
    return [trained_text([row], stage.agent.codec) for row in rows]


def are_actions_alone(texts):
    return bool(texts) and all(text.startswith("<action>") for text in texts)


@pytest.mark.parametrize(
    "supervision",
    [
        *({"kind": kind} for kind in ("sft", "sft_then_rl", "joint", "tsrl", "luffy")),
        {"kind": "tsrl", "source": "solver", "label_visited": True},
    ],
    ids=str,
)
def test_each_kind_that_imitates_the_expert_leaves_the_thought_out_of_its_loss(policy, supervision):
    assert are_actions_alone(imitated_texts(stage_with(policy, supervision)))


def test_an_llm_teachers_reasons_carry_no_loss(policy):
    with serving(reads_the_note) as (url, _):
        supervision = {"kind": "tsrl", "source": "teacher", "teacher": {"url": url, "model": "teacher"}}
        assert are_actions_alone(imitated_texts(stage_with(policy, supervision)))


def test_iterative_sft_trains_the_actions_of_its_wins_alone(policy):
    stage = stage_with(policy, {"kind": "iterative_sft"})
    stage.rollout = lambda *_: [Group(TASK, [reasoned_win(policy.codec)])]
    assert are_actions_alone(imitated_texts(stage))


def test_tsrl_trains_the_actions_of_a_cached_win_alone(policy):
    stage, earlier = stage_with(policy, {"kind": "tsrl", "source": "cached"}), Step(0)
    earlier.sampled = [Group(TASK, [reasoned_win(policy.codec)])]
    for kind in stage.kinds:
        kind.after_step(stage, earlier)
    assert are_actions_alone(imitated_texts(stage))
