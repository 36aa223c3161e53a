"""What is learnt from an LLM teacher that makes moves which the environment does not take."""

import json
from dataclasses import replace

import pytest

from examples.colour_doors import ColourDoors, Hallway
from ratchet.llm.client import LlmClient
from ratchet.llm.settings import LlmSettings
from ratchet.methods.supervision.expert_sources import OnlineExpert
from ratchet.methods.supervision.teacher import LlmTeacher
from ratchet.training.stage import Step
from tests.helpers import POCKET_PROMPT, completion, doors, serving, stage_of
from tests.methods.test_supervision import reads_the_note

FREE = POCKET_PROMPT.model_copy(update={"actions": "free", "max_prompt_tokens": 1024})


def starting_with(*actions):
    def respond(request):
        turn = len(json.loads(json.loads(request.body)["messages"][1]["content"])["so_far"])
        return completion({"reason": "", "action": actions[turn]}) if turn < len(actions) else reads_the_note(request)

    return respond


def client_of(url):
    return LlmClient(LlmSettings(url=url, model="teacher"))


def lessons_from(respond, stage, groups, label_visited=False):
    with serving(respond) as (url, _):
        return OnlineExpert(client_of(url), label_visited, None).lessons(stage, groups)


@pytest.mark.parametrize("prompt", [FREE, POCKET_PROMPT], ids=["free", "choice"])
def test_a_refused_move_is_left_out_of_a_won_lesson(policy, prompt):
    stage = stage_of(policy, doors(train_tasks=2), prompt=prompt, tasks=2, group_size=1)
    groups = stage.rollout(Step(0), stage.tasks(Step(0)))
    flawless = lessons_from(reads_the_note, stage, groups)
    assert all(flawless)
    assert lessons_from(starting_with("knock"), stage, groups) == flawless


def test_a_visited_state_is_not_labelled_with_a_move_that_would_be_refused(policy):
    stage = stage_of(policy, doors(train_tasks=2), prompt=FREE, tasks=2, group_size=1)
    groups = stage.rollout(Step(0), stage.tasks(Step(0)))
    assert all(lessons_from(starting_with(*["read note"] * 3), stage, groups, label_visited=True))
    assert not any(lessons_from(starting_with(*["knock"] * 3), stage, groups, label_visited=True))


class Bolted(ColourDoors):
    """Neither whistling nor unbolting changes the text, but no door opens in task 1 until it is unbolted."""

    def start(self, task):
        class Session(Hallway):
            bolted = task.id == "1"

            def step(self, action):
                self.bolted &= action != "unbolt"
                if action not in ("whistle", "unbolt") and super().step(action).done and self.bolted:
                    self.observation = replace(self.observation, success=False, score=0)
                return self.observation

        return Session(task)


def test_a_move_that_changes_no_text_stays_only_where_the_win_needs_it():
    def lesson(task_id, *first):
        env = doors(Bolted, max_turns=6)
        with serving(starting_with(*first)) as (url, _):
            [played] = LlmTeacher(client_of(url), env, FREE).play([env.find_task(task_id)])
        return played.actions[:-1]

    assert lesson("1", "unbolt", "knock") == ("unbolt", "read note")
    assert lesson("0", "whistle") == ("read note",)
