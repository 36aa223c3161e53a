from dataclasses import replace

import pytest

from examples.colour_doors import ColourDoors
from ratchet.results.recording import Recording, evaluation_transcripts
from ratchet.results.report_episodes import first_difference
from ratchet.training.loop import run_step
from ratchet.training.rollout import Play, roll_out
from ratchet.training.stage import Kind
from ratchet.training.transcripts import Exchange, Transcript
from tests.helpers import POCKET_PROMPT, agent_of, doors, stage_of


class Watching(Kind):
    def after_step(self, stage, step):
        self.step = step


class Secretive(ColourDoors):
    def reportable(self, action):
        return "withheld"

    def progress(self, task, goal, observations):
        raise KeyError(task)


def played(policy, env, context="transcript"):
    agent = agent_of(policy, POCKET_PROMPT.model_copy(update={"context": context, "history": 0}))
    return roll_out(agent, env, [Play(task, seed) for seed, task in enumerate(env.tasks("test"))], 50.0)


@pytest.mark.parametrize("context", ["transcript", "window"])
def test_each_turns_prompt_can_be_put_together_again(policy, context):
    episode = max(played(policy, doors(), context), key=lambda one: len(one.turns))
    [transcript], prompt = evaluation_transcripts(policy.codec, doors(), [episode]), ""
    assert len(episode.turns) > 1
    for shown, turn in zip(transcript.turns, episode.turns, strict=True):
        prompt = prompt[: shown.prompt_kept] + shown.prompt_added
        assert prompt == policy.codec.decode(turn.prompt)
    assert (transcript.turns[0].role, transcript.turns[1].prompt_kept > 0) == ("exploration", True)


def test_withheld_text_stays_out_and_a_broken_progress_costs_only_the_roles(policy):
    env = doors(Secretive)
    transcripts = evaluation_transcripts(policy.codec, env, played(policy, env))
    assert not any(word in one.model_dump_json() for one in transcripts for word in ("door", "note"))
    assert {turn.role for one in transcripts for turn in one.turns} == {None}


@pytest.mark.parametrize("credit", ["outcome", "triage"])
def test_training_episodes_have_the_advantages_that_were_trained_on(policy, credit):
    stage, recording, watching = stage_of(policy, method={"credit": {"kind": credit}}, steps=3), Recording(), Watching()
    stage = replace(stage, kinds=[*stage.kinds, recording, watching])
    metrics = [run_step([stage], number) for number in range(3)]
    trained = [
        (episode.task.id, [turn.action for turn in episode.turns], advantages)
        for group in watching.step.kept
        for episode, advantages in zip(group.episodes, group.advantages, strict=True)
    ]
    assert [one.step for one in recording.kept] == [1] * 6 + [3] * 6
    for one in recording.kept[6:]:
        assert (one.task, [turn.action for turn in one.turns], [turn.advantage for turn in one.turns]) in trained
        assert (one.turns[-1].role == "decisive", one.roles_gave_credit) == (one.success, credit == "triage")
    assert metrics[0]["episodes"] == 24
    (restored := Recording()).restore(recording.state())
    assert restored.kept == recording.kept


@pytest.mark.parametrize(("before", "after", "alike"), [("abc", "abd", 2), ("ab", "abc", 2), ("x", "y", 0)])
def test_two_episodes_part_at_the_first_action_that_differs(before, after, alike):
    def transcript(actions):
        turns = [Exchange(observation="", reply="", action=action) for action in actions]
        return Transcript(task="", goal="", turns=turns, success=True, score=1)

    assert first_difference(transcript(before), transcript(after)) == alike
