import pytest

from ratchet.envs import Advice, Observation
from ratchet.errors import RatchetError
from ratchet.prompts.conversation import OUT_OF_FORMAT, Conversation
from ratchet.prompts.replies import ReplyFormat
from ratchet.prompts.settings import PromptSettings
from tests.helpers import doors

GOAL = "Leave by the right door."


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
        ("<action>go</action>", None),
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
