"""Both writers. The LLM is a real HTTP server on loopback, with scripted replies."""

import json
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from ratchet.common.errors import OutageError, RatchetError
from ratchet.methods.skills.slim import SlimSettings
from ratchet.skills.contrast_writer import ContrastWriter
from ratchet.skills.writing import NoSkillError, SkillRequest
from tests.helpers import completion, serving
from tests.skills.planted_world import PlantedWorld, planted_skill
from tests.skills.planting import attempts, give_experience, kind_over, run_audits

DRAFT = {"title": "Use the stove", "principle": "Heat it on the stove.", "when_to_apply": "Warming something."}


def slow(request):
    time.sleep(1)
    return completion(DRAFT)


def trickling(request):
    body = json.dumps(completion(DRAFT)).encode()
    request.send_response(200)
    request.end_headers()
    for byte in body:
        request.wfile.write(bytes([byte]))
        time.sleep(0.05)


def expand_with(*replies, types=None, audits=1, brief=False, **writer):
    """The replies go out in turn, and the last one repeats."""
    waiting, said = list(replies), []

    def respond(request):
        reply = waiting.pop(0) if waiting[1:] else waiting[0]
        return reply(request) if callable(reply) else reply

    with serving(respond) as (url, requests):
        writer = {"kind": "llm", "url": f"{url}/v1", "model": "coach", "pause_seconds": 0} | writer
        slim = kind_over(SlimSettings(writer=writer), types or {}, PlantedWorld({"one": 8}))
        slim.library.say, slim.library.brief = said.append, brief
        for skill in slim.library.bank.skills:
            skill.active = False
        give_experience(slim, "one")
        run_audits(slim, lambda shown: 0, audits)
    return [skill for skill in slim.library.bank.skills if skill.active], requests, said


def test_the_llm_reads_whole_episodes_and_its_skill_says_where_it_came_from(monkeypatch):
    monkeypatch.setenv("COACH_KEY", "secret")
    [skill], [request], _ = expand_with(completion(DRAFT), api_key_variable="COACH_KEY")
    sent = json.loads(request.body)
    assert (request.path, request.headers["authorization"]) == ("/v1/chat/completions", "Bearer secret")
    assert sent["response_format"]["json_schema"]["schema"]["required"] == [*DRAFT, "brief"]
    question = sent["messages"][1]["content"]
    assert (question.count("Lost episode."), "Saw: A kitchen, view 23.\nDid: wait" in question) == (5, True)
    assert (skill.title, skill.provenance.source) == ("Use the stove", "written by coach")
    assert len(skill.provenance.tasks) == 7


@pytest.mark.parametrize(
    "reply", [f"```json\n{json.dumps(DRAFT)}\n```", f"<think>{{hm}}</think>Here it is: {json.dumps(DRAFT)}"]
)
def test_what_models_put_around_the_object_is_ignored(reply):
    assert [skill.title for skill in expand_with(completion(reply))[0]] == ["Use the stove"]


FAULTS = {
    "does not fit the schema": completion("Sorry, no."),
    "principle": completion(DRAFT | {"principle": " "}),
    "not a chat completion": (200, {}, b"<html>"),
    "with text": {"choices": [{"message": {"content": None}}]},
    "429": (429, {"Retry-After": "0"}, b"slow down"),
    "503": (503, {}, b""),
    "more than 0.3 s": slow,
    "took more": trickling,
}


@pytest.mark.parametrize("named", FAULTS)
def test_a_fault_is_tried_again_and_at_worst_costs_that_expansion(named):
    limits = {"attempts": 2, "timeout_seconds": 0.3 if callable(FAULTS[named]) else 30}
    written, requests, said = expand_with(FAULTS[named], **limits)
    assert (written, len(requests)) == ([], 2)
    assert named in said[0]
    assert len(expand_with(FAULTS[named], FAULTS[named], completion(DRAFT), audits=3, **limits)[0]) == 1


def test_a_writer_that_has_never_answered_stops_the_run_at_its_third_question():
    with pytest.raises(OutageError, match=r"skill writer gave no answer.*of 3 .*no such model"):
        expand_with((404, {}, b"no such model"), audits=3)


def test_a_rate_limit_is_waited_out_for_as_long_as_the_server_asks(monkeypatch):
    # The client's clock alone, since a server of an earlier test may still be sleeping.
    clock = SimpleNamespace(sleep=(pauses := []).append, monotonic=time.monotonic)
    monkeypatch.setattr("ratchet.common.http_calls.time", clock)
    written, _, _ = expand_with((429, {"Retry-After": "7"}, b""), (500, {}, b""), completion(DRAFT), pause_seconds=1)
    assert (len(written), pauses) == (1, [7, 2])


def test_a_refused_key_is_neither_tried_again_nor_shown():
    _, requests, [said] = expand_with((401, {}, b"bad key: secret"))
    assert (len(requests), "401" in said, "secret" in said) == (1, True, False)


def test_a_missing_key_is_named_before_anything_is_asked():
    with pytest.raises(RatchetError, match="NO_SUCH_KEY"):
        expand_with(completion(DRAFT), api_key_variable="NO_SUCH_KEY")


@pytest.mark.parametrize(
    ("draft", "reason"),
    [(DRAFT | {"title": " OLD"}, "repeats old"), (DRAFT | {"principle": "Be careful and think."}, "is generic")],
)
def test_a_repeat_of_a_retired_skill_and_a_generic_one_are_refused(draft, reason):
    written, _, [said] = expand_with(completion(draft), types={"old": "one"})
    assert (written, reason in said) == ([], True)


@pytest.mark.parametrize(("old_type", "brief", "count"), [("one", True, 0), ("two", True, 1), ("one", False, 1)])
def test_a_skill_that_the_policy_could_not_tell_from_an_old_one_is_refused(old_type, brief, count):
    written, _, _ = expand_with(completion(DRAFT | {"brief": "old"}), types={"old": old_type}, brief=brief)
    assert len(written) == count


def contrast(wins, failures):
    return ContrastWriter().write(SkillRequest("one", failures, wins, None, []))[0]


def test_the_contrast_names_what_wins_do_and_what_failures_do_instead():
    draft = contrast(attempts("one", True, "look", "heat with oven 2"), attempts("one", False, "look", "wait"))
    assert draft.principle == 'Be sure to "heat with oven". Lost episodes tend to "wait": avoid that.'
    assert draft.brief == "try heat with oven"


def test_what_is_particular_to_the_type_comes_before_how_every_win_ends():
    lost = [*attempts("one", False, "wait", count=18), *attempts("one", False, "heat", count=6)]
    request = SkillRequest(
        "one", lost, attempts("one", True, "heat", "put"), None, [], True, attempts("two", True, "put")
    )
    draft = ContrastWriter().write(request)[0]
    assert (draft.title, draft.brief) == ('Do "heat" in one', "try heat")
    assert ContrastWriter().write(replace(request, existing=[planted_skill("heat", "one")]))[0].brief == "try put"
    with pytest.raises(NoSkillError, match="already name"):
        ContrastWriter().write(replace(request, existing=[planted_skill("heat put", "one")]))


def test_one_tasks_answer_does_not_reach_a_skill():
    wins = [one for name in ("oslo", "lima", "rome") for one in attempts("one", True, f"answer {name}", count=8)]
    for number, win in enumerate(wins):
        win.task = f"train/{number // 8}"
    assert contrast(wins, attempts("one", False, "wait")).principle.startswith('Be sure to "answer …".')


def test_a_products_id_does_not_reach_a_skill_whole_or_in_pieces():
    lost = attempts("one", False, "click[b09qqp3356]", "wait")
    draft = contrast(attempts("one", True, "click[b07kctb8y2]", "click[red]"), lost)
    assert draft.principle == 'Be sure to "click red". Lost episodes tend to "wait": avoid that.'


@pytest.mark.parametrize(("wins", "reason"), [([], "nothing to compare"), (attempts("one", True, "wait"), "no action")])
def test_no_difference_gives_no_skill(wins, reason):
    with pytest.raises(NoSkillError, match=reason):
        contrast(wins, attempts("one", False, "wait"))


def test_a_warning_alone_is_written_for_a_pretrained_model_only():
    lost, won = attempts("one", False, "go to stove", "open fridge"), attempts("one", True, "go to stove")
    assert ContrastWriter().write(SkillRequest("one", lost, won, None, []))[0].title == 'Avoid "open fridge" in one'
    with pytest.raises(NoSkillError, match="only a warning"):
        ContrastWriter().write(SkillRequest("one", lost, won, None, [], brief=True))
