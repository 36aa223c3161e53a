import re

import pytest

from ratchet.common.errors import RatchetError
from ratchet.envs import Advice, Observation
from ratchet.prompts.conversation import OUT_OF_FORMAT, Conversation
from ratchet.prompts.replies import ReplyFormat
from ratchet.prompts.settings import PromptSettings
from tests.helpers import doors
from tests.prompts.characters import CharacterCodec

GOAL = "Leave by the right door."
CODEC = CharacterCodec()


def talk(policy, turns, skills=(), **settings):
    conversation = Conversation(policy.codec, PromptSettings(**settings), doors(), GOAL, skills)
    prompts = []
    for number in range(turns):
        prompts.append(conversation.prompt(Observation(f"room{number}.", ("wait", "run"))))
        conversation.demonstrate(Advice("wait", f"thought{number}"))
    return prompts, policy.codec.decode(prompts[-1].tokens)


def test_a_window_holds_the_last_turns_without_their_reasoning(policy):
    _, text = talk(policy, 5, skills=["Read first."], history=2)
    assert [f"room{number}" in text for number in range(5)] == [False, False, True, True, True]
    assert "thought" not in text
    assert text.index(doors().rules) < text.index("Read first.") < text.index(GOAL) < text.index("wait; run")


def test_a_transcript_only_grows_and_keeps_the_reasoning(policy):
    prompts, text = talk(policy, 3, context="transcript")
    assert prompts[2].tokens[: len(prompts[1].tokens)] == prompts[1].tokens
    assert "<think>thought0</think><action>wait</action>" in text


@pytest.mark.parametrize("context", ["window", "transcript"])
def test_on_overflow_old_turns_go_first_and_the_task_stays(policy, context):
    prompts, text = talk(policy, 30, context=context, history=50, max_prompt_tokens=500)
    assert max(len(prompt.tokens) for prompt in prompts) <= 500
    assert not prompts[0].truncated
    assert any(prompt.truncated for prompt in prompts)
    assert (GOAL in text, "room29" in text, "room0" in text) == (True, True, False)


def test_a_huge_observation_is_cut_and_the_actions_stay(policy):
    conversation = Conversation(policy.codec, PromptSettings(max_prompt_tokens=400), doors(), GOAL)
    prompt = conversation.prompt(Observation("start " + "x" * 5000, ("wait",)))
    text = policy.codec.decode(prompt.tokens)
    assert (len(prompt.tokens), prompt.truncated) == (400, True)
    assert all(part in text for part in (GOAL, "start", "Available actions: wait"))


def test_a_task_that_cannot_fit_is_an_error(policy):
    with pytest.raises(RatchetError, match="max_prompt_tokens"):
        talk(policy, 1, max_prompt_tokens=32)


def test_the_next_prompt_says_that_a_reply_was_out_of_format(policy):
    conversation, seen = Conversation(policy.codec, PromptSettings(), doors(), GOAL), Observation("hall", ("wait",))
    conversation.prompt(seen)
    assert conversation.hear(policy.codec.encode("wait")) is None
    assert OUT_OF_FORMAT in policy.codec.decode(conversation.prompt(seen).tokens)


@pytest.mark.parametrize(
    ("reply", "action"),
    [
        ("<think>a</think><action> go </action>", "go"),
        ("opened by the template</think>\n\n<action>go</action> more", "go"),
        ("<think>maybe <action>stay</action></think><action>go</action>", "go"),
        ("<action>go</action>", "go"),
        ("<think>a</think><action>go", None),
        ("<think>a</think><action> </action>", None),
    ],
)
def test_reading_a_reply(reply, action):
    assert ReplyFormat("reasoned").read(reply) == action


def test_an_action_that_is_its_own_tag_needs_no_other():
    form = ReplyFormat("reasoned", ("search", "answer"))
    assert form.read(form.write(Advice("<answer>Oslo</answer>", "Known."))) == "<answer>Oslo</answer>"
    assert form.read("<think>a</think><search>x</answer>") is None


def walk(turns, text="room", **settings):
    conversation = Conversation(CODEC, PromptSettings(recap=True, **settings), doors(), GOAL)
    prompts = []
    for number in range(turns):
        prompts.append(conversation.prompt(Observation(text, ("wait",))))
        conversation.demonstrate(Advice(f"walk {number}", "Onward."))
    return prompts, CODEC.decode(prompts[-1].tokens)


@pytest.mark.parametrize("history", [0, 2])
def test_a_recap_gives_the_step_and_each_action_that_has_left_the_window(history):
    prompts, text = walk(6, history=history)
    listed = "".join(f" walk {number};" for number in range(5 - history))
    assert f"{GOAL}\nEarlier actions:{listed}\n\nObservation" in text
    assert ("This is step 6." in text, text.count("Action: "), prompts[-1].truncated) == (True, history, False)
    assert text.startswith(CODEC.decode(prompts[-2].tokens).partition("\n\nObservation")[0])


def test_a_transcript_has_no_recap(policy):
    assert talk(policy, 5, context="transcript", recap=True) == talk(policy, 5, context="transcript")


def test_a_recap_loses_its_oldest_actions_first_and_says_so():
    prompts, text = walk(60, max_prompt_tokens=600)
    left_out = int(re.search(r"Earlier actions \(the first (\d+) left out\):", text)[1])
    assert re.findall(r"walk (\d+)", text) == [str(number) for number in range(left_out, 59)]
    assert (text.count("Action: "), prompts[-1].truncated) == (2, True)
    assert max(len(prompt.tokens) for prompt in prompts) <= 600


def test_the_action_of_a_turn_that_does_not_fit_joins_the_recap():
    prompts, text = walk(3, text="x" * 5000, max_prompt_tokens=600)
    assert ("Earlier actions: walk 0; walk 1;" in text, "Action: " in text) == (True, False)
    assert ("This is step 3.\nAvailable actions: wait" in text, len(prompts[-1].tokens)) == (True, 600)


def test_a_recap_marks_a_refused_action_and_counts_a_reply_out_of_format():
    conversation = Conversation(CODEC, PromptSettings(recap=True, history=0), doors(), GOAL)
    conversation.prompt(Observation("hall", ("wait",)))
    conversation.demonstrate(Advice("fly\n  away", "Up."))
    refused = Observation("Nothing happens.", ("wait",))
    conversation.prompt(refused)
    conversation.hear(CODEC.encode("wait"))
    text = CODEC.decode(conversation.prompt(refused).tokens)
    assert "Earlier actions: fly away (no effect);\n" in text
    assert "This is step 3." in text
