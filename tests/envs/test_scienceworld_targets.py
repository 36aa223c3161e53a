import re
from contextlib import closing

import pytest

from ratchet.envs.base import Task
from ratchet.envs.data import DataFolder
from ratchet.envs.scienceworld.env import Scienceworld, ScienceworldSettings, task_names
from ratchet.envs.scienceworld.procedures import procedure_for
from ratchet.prompts.conversation import Conversation
from ratchet.prompts.settings import PromptSettings
from ratchet.training import demonstrations
from tests.envs.scienceworld_reasons import Turn, is_action_in_menu, is_reason_true
from tests.prompts.characters import CharacterCodec

PAPERS_PROMPT = PromptSettings(recap=True, max_prompt_tokens=20_000)
# One for each procedure, with a broken sink and stove, a renewable source, soil to dig and a recipe to read again.
ONE_OF_EACH = (
    *("freeze:15", "melt:2", "use-thermometer:27", "measure-melting-point-known-substance:153", "find-animal:3"),
    *("power-component-renewable-vs-nonrenewable-energy:10", "test-conductivity:420", "grow-plant:47", "grow-fruit:54"),
    *("chemistry-mix:21", "chemistry-mix-paint-tertiary-color:12", "lifespan-longest-lived-then-shortest-lived:18"),
    *("identify-life-stages-1:5", "identify-life-stages-2:0", "inclined-plane-friction-named-surfaces:632"),
    "mendelian-genetics-unknown-plant:198",
)


@pytest.fixture(scope="module")
def env(store):
    data = DataFolder(store.root / "none", "official", store)
    with closing(Scienceworld(ScienceworldSettings(simulators=1), data)) as env:
        yield env


def task_of(task_id):
    return Task(task_id, task_id.partition(":")[0])


def targets(env, task_id):
    """Each turn of the expert's demonstration as the policy is shown it, with its reason and the simulator's answer."""
    task, codec = task_of(task_id), CharacterCodec()
    demonstration = demonstrations.record(env, task)
    assert demonstration, f"The expert does not win {task_id}."
    turns = []
    with env.start(task) as session:
        conversation = Conversation(codec, PAPERS_PROMPT, env, session.goal)
        for advice in demonstration.steps():
            prompt = conversation.prompt(session.observation)
            assert conversation.demonstrate(advice) and not prompt.truncated
            text = codec.decode(prompt.tokens[: -len(codec.to_reply)])
            turns.append((Turn.read(text, advice.action), advice.reason, session.step(advice.action).text))
    return turns


def faults(env, task_id):
    found = []
    for turn, reason, answer in targets(env, task_id):
        found += [f"untrue: {reason}"] * (not is_reason_true(turn, reason))
        found += [f"not in the menu: {turn.action}"] * (not is_action_in_menu(turn))
        found += [f"idle: {turn.action}"] * bool(re.search(r"already|No known action|not sure how", answer))
    return found


@pytest.mark.parametrize("task_id", ONE_OF_EACH)
def test_every_target_follows_from_its_prompt(env, task_id):
    assert faults(env, task_id) == []


@pytest.mark.slow
@pytest.mark.parametrize("name", task_names())
def test_every_task_is_won_with_targets_that_follow_from_their_prompts(env, name):
    assert [faults(env, f"{name}:{variation}") for variation in (0, 3)] == [[], []]


def test_the_checks_refuse_what_the_prompt_does_not_bear_out(env):
    (first, _, _), *_, (last, verdict, _) = targets(env, "use-thermometer:27")
    assert is_reason_true(last, verdict)
    assert not is_reason_true(last, re.sub(r"read \S+", "read 1234", verdict))
    assert not is_reason_true(first, verdict)
    assert not is_reason_true(first, "It is closed, and I need what is behind it.")
    for first.action in ("teleport to attic", "pick up unicorn", "examine air"):
        assert not is_action_in_menu(first)


def test_a_demonstration_is_the_same_when_it_is_played_again(env):
    task = task_of("mendelian-genetics-unknown-plant:198")
    first = demonstrations.record(env, task)
    env.forget()
    assert first and demonstrations.record(env, task) == first


def test_a_procedure_gives_no_advice_once_the_player_has_left_its_way(env):
    task = task_of("use-thermometer:27")
    with env.start(task) as session:
        start = session.observation
        assert env.expert(task).advise(session.goal, [], start)
        assert env.expert(task).advise(session.goal, [(start, "wait1")], session.step("wait1")) is None


def test_every_other_task_than_the_find_tasks_has_a_procedure():
    assert len({procedure_for(name) for name in task_names() if not name.startswith("find-")}) == 14
