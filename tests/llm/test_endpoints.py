"""The client against scripted servers on loopback that refuse, cut and constrain replies as real ones do."""

import json
from uuid import uuid4

import pytest

from ratchet.common.errors import OutageError
from ratchet.judges import llm as judging
from ratchet.judges.settings import LlmJudgeSettings
from ratchet.llm.client import LlmClient, LlmError
from ratchet.llm.player import endpoint_agent
from ratchet.llm.schemas import strict_schema
from ratchet.llm.settings import LlmSettings
from ratchet.methods.supervision.teacher import LlmTeacher, _Move
from ratchet.prompts.settings import PromptSettings
from ratchet.skills.llm_writer import LlmWriterSettings
from ratchet.skills.writing import SkillDraft, SkillRequest
from ratchet.storage.memo import remembered
from ratchet.storage.store import fingerprint
from ratchet.tasks.checks.judging import settle_thinking
from ratchet.training.rollout import Play, roll_out
from tests.helpers import doors, serving
from tests.methods.episodes import episode
from tests.skills.planting import attempts

WAITING = [episode(0, ("hall", "wait"))]
ANY_ANSWER = json.dumps(
    {"reason": "", "role": "decisive", "action": "Read note", "title": "A", "principle": "B", "when_to_apply": "C"}
)


def at(url, kind=LlmSettings, **settings):
    """What is learnt of a model lasts for the process, so each test's has a name of its own."""
    return kind(url=url, model=uuid4().hex, pause_seconds=0, **settings)


def reply(content, finish_reason="stop", hidden=0, **message):
    choice = {"message": {"content": content} | message, "finish_reason": finish_reason}
    return {"choices": [choice], "usage": {"completion_tokens_details": {"reasoning_tokens": hidden}}}


def refusal(message):
    return 400, {}, json.dumps({"error": {"message": message}}).encode()


def is_strict(schema):
    if not schema.keys().isdisjoint({"default", "minLength", "maxLength", "minimum", "maximum"}):
        return False
    keys = schema.get("properties", {})
    is_closed = not keys or (schema["required"] == list(keys) and schema["additionalProperties"] is False)
    return is_closed and all(map(is_strict, [*keys.values(), *schema.get("anyOf", ())]))


def reasoning_model(content, thinks_for=9000, largest=100_000):
    def respond(request):
        sent = json.loads(request.body)
        if "max_tokens" in sent:
            return refusal("Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'.")
        if sent.get("temperature", 1) != 1:
            return refusal("Unsupported value: 'temperature' can only be 1.")
        if (limit := sent["max_completion_tokens"]) > largest:
            return refusal(f"max_tokens is too large. This model supports at most {largest} completion tokens.")
        if (form := sent.get("response_format")) and not is_strict(form["json_schema"]["schema"]):
            return refusal("Invalid schema.")
        return reply(content, hidden=thinks_for) if limit > thinks_for else reply("", "length", hidden=limit)

    return respond


def first_action(endpoint, **prompt):
    env = doors(max_turns=1)
    [played] = roll_out(
        endpoint_agent(endpoint, PromptSettings(**prompt), 1), env, [Play(env.tasks("test")[0], 0)], 0.4
    )
    return played.turns[0].action


@pytest.mark.parametrize("largest", [100_000, 16_384])
def test_a_reasoning_model_of_any_name_judges_writes_and_teaches(tmp_path, largest):
    env = doors(max_turns=1)
    with serving(reasoning_model(ANY_ANSWER, largest=largest)) as (url, requests):
        assert at(url, LlmJudgeSettings).build(tmp_path, print).roles(env, WAITING) == ["decisive"]
        request = SkillRequest("one", attempts("one", False, "wait"), [], None, [])
        assert at(url, LlmWriterSettings).build().write(request)[0].title == "A"
        [lesson] = LlmTeacher(LlmClient(at(url)), env, PromptSettings()).play(env.tasks("train")[:1])
    assert lesson.actions == ("read note",)
    assert all(json.loads(one.body)["response_format"]["json_schema"]["strict"] for one in requests)


@pytest.mark.parametrize("require_reasoning", [False, True])
def test_a_reasoning_model_plays_and_its_refusals_are_met_and_told_once(capsys, require_reasoning):
    with serving(reasoning_model("<action>read note</action>")) as (url, requests):
        endpoint = at(url, attempts=1)
        assert [first_action(endpoint, require_reasoning=require_reasoning) for _ in range(3)] == ["read note"] * 3
    assert (len(requests), capsys.readouterr().err.count("refuses the temperature")) == (5, 1)


def test_hidden_reasoning_gets_its_own_tokens_behind_a_proxy_that_takes_max_tokens():
    def respond(request):
        limit = json.loads(request.body)["max_tokens"]
        return reply("<action>read note</action>", hidden=900) if limit > 900 else reply(None, "length", hidden=limit)

    with serving(respond) as (url, _):
        assert first_action(at(url)) == "read note"


def test_a_complaint_of_something_else_changes_nothing():
    with serving(lambda request: refusal("'max_tokens' or 'max_completion_tokens' is too large.")) as (url, requests):
        with pytest.raises(LlmError, match="too large"):
            LlmClient(at(url)).ask("Play.", "Now.", _Move)
        assert len(requests) == 1


@pytest.mark.parametrize("form", [SkillDraft, _Move, judging._RoleAnswer, judging._NumberAnswer])
def test_every_schema_is_valid_under_strict_and_keeps_its_keys(form):
    schema = strict_schema(form.model_json_schema())
    assert (is_strict(schema), schema["required"]) == (True, list(form.model_fields))


@pytest.mark.parametrize(
    "cut",
    [
        reply('<think>It may be {"role": "decisive"}, but', "length"),
        reply('It may be {"role": "decisive"}, but', "length"),
        reply(None, "length", reasoning='{"role": "decisive"}'),
        reply('<think>It may be {"role": "decisive"}, but', None),
    ],
)
def test_a_cut_verdict_names_the_limit_and_is_not_kept(tmp_path, cut):
    replies = [cut]
    with serving(lambda request: replies[-1]) as (url, _):
        judge = at(url, LlmJudgeSettings, max_tokens=77).build(tmp_path, print)
        with pytest.raises(OutageError, match=r"cut at the limit of 77 tokens \(max_tokens"):
            judge.roles(doors(), WAITING)
        replies.append(reply('{"role": "No progress"}'))
        assert judge.roles(doors(), WAITING) == ["no_progress"]


def test_reasoning_that_outlasts_its_own_tokens_names_them():
    with serving(reasoning_model("", thinks_for=50_000)) as (url, _), pytest.raises(LlmError, match="reasoning_tokens"):
        LlmClient(at(url)).ask("Play.", "Now.", _Move)


def test_a_verdict_that_the_first_release_kept_is_asked_for_again(tmp_path):
    env = doors()
    with serving(lambda request: reply('{"role": "regression"}')) as (url, _):
        settings = at(url, LlmJudgeSettings)
        model = settings.model_dump(mode="json", include={"url", "model", "temperature", "max_tokens"})
        [question] = judging.questions(env, WAITING[0], settings.window)
        key = f"{judging._ASK_FOR_A_ROLE}\n\nThe environment's rules: {env.rules}{question}"
        remembered(tmp_path / "judgements" / fingerprint(model)[:24], key, lambda: b'{"role": "decisive"}')
        assert settings.build(tmp_path, print).roles(env, WAITING) == ["regression"]


def test_a_players_cut_reply_gives_no_action_that_it_was_weighing_and_the_limit_is_named(capsys):
    with serving(lambda request: reply("I might <action>open red</action>, though", "length")) as (url, _):
        assert first_action(at(url), max_reply_tokens=9) is None
    assert "9 tokens (max_reply_tokens" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("message", "require_reasoning", "action"),
    [
        ({}, False, "read note"),
        ({"reasoning": None}, False, "read note"),
        ({"reasoning": ""}, False, "read note"),
        ({"reasoning": ""}, True, "read note"),
        ({"reasoning_content": "", "reasoning": "Or <action>open red</action>?"}, True, "read note"),
        ({"reasoning": None}, True, None),
    ],
)
def test_an_action_behind_a_servers_reasoning_field_is_read(message, require_reasoning, action):
    with serving(lambda request: reply("<action>Read note</action>", **message)) as (url, _):
        assert first_action(at(url), require_reasoning=require_reasoning) == action


def thinking_server(has_parser, can_think=True):
    """Its model finds the regression only when it thinks."""

    def respond(request):
        if not can_think or ("response_format" in json.loads(request.body) and not has_parser):
            return reply('{"role": "decisive"}', reasoning=None)
        if has_parser:
            return reply('{"role": "regression"}', reasoning="It undoes the work.")
        return reply('<think>It undoes the work.</think>{"role": "regression"}', reasoning=None)

    return respond


@pytest.mark.parametrize(
    ("server", "told", "role", "is_enforced"),
    [
        (thinking_server(has_parser=True), None, "regression", True),
        (thinking_server(has_parser=False), "only when no schema is enforced", "regression", False),
        (thinking_server(has_parser=False, can_think=False), "does not think", "decisive", True),
    ],
)
def test_the_judge_thinks_or_the_user_is_told_that_it_does_not(tmp_path, server, told, role, is_enforced):
    with serving(server) as (url, requests):
        settings = at(url, LlmJudgeSettings)
        note = settle_thinking(settings.build(tmp_path, print))
        assert settings.build(tmp_path, print).roles(doors(), WAITING) == [role]
    assert told in note if told else note is None
    assert ("response_format" in json.loads(requests[-1].body)) == is_enforced
