"""A judge, a teacher and the search services, each behind a real HTTP server that is down, slow or rate-limited."""

import threading
import time
from contextlib import contextmanager
from email.utils import formatdate
from types import SimpleNamespace

import httpx
import pytest

from ratchet.common.errors import EnvironmentFaultError, OutageError
from ratchet.common.http_calls import asked_pause
from ratchet.envs.service import JsonService
from ratchet.episodes import Reply
from ratchet.judges.settings import LlmJudgeSettings
from ratchet.llm.client import LlmClient
from ratchet.llm.settings import LlmSettings
from ratchet.methods.supervision.expert_sources import OnlineExpert
from ratchet.prompts.settings import PromptSettings
from ratchet.training.rollout import Play, PromptedPolicy, roll_out
from ratchet.training.stage import Step
from tests.envs.test_searchqa import HITS
from tests.helpers import completion, doors, serving, stage_of, tiny_policy
from tests.methods.episodes import episode
from tests.methods.test_supervision import reads_the_note

CAUSES = {"down": "Error", "slow": "took more than|ReadTimeout", "limited": "429"}
faults = pytest.mark.parametrize("fault", ["down", "slow", "limited"])


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """What the clients would have slept."""
    clock = SimpleNamespace(sleep=(slept := []).append, monotonic=time.monotonic, time=time.time)
    monkeypatch.setattr("ratchet.common.http_calls.time", clock)
    return slept


@contextmanager
def ailing(fault, healthy):
    """A service that fails for as many requests as its `failures` says."""
    service, over = SimpleNamespace(failures=0), threading.Event()

    def respond(request):
        if service.failures <= 0:
            return healthy(request)
        service.failures -= 1
        if fault == "limited":
            return 429, {"Retry-After": 7}, b""
        if fault == "slow":
            over.wait()
        if fault == "trickling":
            request.send_response(200)
            request.end_headers()
            while not over.wait(0.02):
                request.wfile.write(b" ")
        # A service that is down drops the connection.
        return None

    with serving(respond) as (service.url, service.requests):
        try:
            yield service
        finally:
            over.set()


def patience(fault):
    return {"timeout_seconds": 0.2 if fault == "slow" else 30}


@faults
def test_a_judge_is_asked_again_and_its_outage_stops_the_run_and_is_not_stored(tmp_path, pauses, fault):
    episodes = [episode(0, ("hall", "wait"))]
    with ailing(fault, lambda request: completion({"role": "decisive"})) as service:
        settings = LlmJudgeSettings(url=service.url, model="judge", **patience(fault))
        service.failures = settings.attempts
        with pytest.raises(OutageError, match=f"judge gave no answer.*({CAUSES[fault]})"):
            settings.build(tmp_path, print).roles(doors(), episodes)
        service.failures = 1
        assert settings.build(tmp_path, print).roles(doors(), episodes) == ["decisive"]
    assert pauses[:3] == ([7, 7, 7] if fault == "limited" else [1, 2, 1])


@pytest.fixture(scope="module")
def stage():
    return stage_of(tiny_policy(), doors(train_tasks=20), tasks=20, group_size=1)


@pytest.fixture(scope="module")
def groups(stage):
    return stage.rollout(Step(0), stage.tasks(Step(0)))


def teaching(url, label_visited=False, **settings):
    return OnlineExpert(LlmClient(LlmSettings(url=url, model="teacher", **settings)), label_visited, None)


@faults
def test_a_teacher_is_asked_again_and_its_outage_stops_the_run(stage, groups, pauses, fault):
    with ailing(fault, reads_the_note) as service:
        service.failures = 1
        assert teaching(service.url, **patience(fault)).lessons(stage, groups[:1]) == [
            stage.recorded_rows(groups[0].task)
        ]
        assert pauses[0] == (7 if fault == "limited" else 1)
        service.failures = 999
        with pytest.raises(OutageError, match=r"teacher gave no answer \d+ times in a row"):
            teaching(service.url, attempts=1, **patience(fault)).lessons(stage, groups)


def test_a_dead_teacher_is_not_asked_about_every_visited_state(stage, groups):
    with serving(lambda request: (503, {}, b"")) as (url, requests), pytest.raises(OutageError, match="503"):
        teaching(url, label_visited=True, attempts=1).lessons(stage, groups[:15])
    assert len(requests) == 17


class Searcher:
    """In place of a model, since a tiny one would never write a search."""

    width, submit = 4, None

    def __init__(self, codec):
        tokens = (*codec.encode("</think><search>oslo</search>"), codec.end)
        self._reply = Reply(tokens, (0.0,) * len(tokens))

    def reset(self):
        pass

    def prefill_share(self):
        return 0

    def sample(self, requests, temperature):
        return [self._reply for _ in requests]


def searched(stage, env):
    codec = stage.agent.codec
    agent = PromptedPolicy(codec, Searcher(codec), PromptSettings(actions="free", wording="brief", max_reply_tokens=32))
    [played] = roll_out(agent, env, [Play(env.tasks("test")[0], 0)], 1.0)
    return played.observations[-1].text


RESULTS = {"results": [{"url": "oslo", "title": "Oslo", "content": "A capital."}]}


@faults
@pytest.mark.parametrize(
    ("name", "key", "found"),
    [("searchqa", "retriever", HITS), ("deepsearch", "endpoint", RESULTS)],
    ids=["retriever", "search"],
)
def test_a_search_is_tried_again_and_its_outage_stops_the_run_and_is_not_stored(
    open_env, stage, pauses, fault, name, key, found
):
    with ailing(fault, lambda request: found) as service:
        env = open_env(name, max_turns=1, **{key: service.url}, **patience(fault))
        service.failures = 999
        with pytest.raises(OutageError, match=f"broke down in 1 of 1 episodes.*({CAUSES[fault]})"):
            searched(stage, env)
        service.failures = 1
        assert "A capital." in searched(stage, env)
    assert pauses[:5] == ([7] * 5 if fault == "limited" else [0.5, 1, 0.5, 1, 0.5])


def test_an_answer_that_trickles_in_runs_out_of_time_too():
    with ailing("trickling", None) as service, pytest.raises(EnvironmentFaultError, match="ReadTimeout"):
        service.failures = 999
        JsonService(service.url, 0.1).ask(list, "GET")


@pytest.mark.parametrize(
    ("query", "down", "others_work", "is_fault"),
    [
        ("", ["one"], False, False),
        ("", ["one", "two"], True, False),
        ("", ["one", "two"], False, True),
        ("?engines=one,two", ["one"], False, False),
        ("?engines=One", ["one"], False, True),
    ],
)
def test_an_empty_search_is_a_fault_only_if_no_engine_works(open_env, query, down, others_work, is_fault):
    empty = {"results": [], "unresponsive_engines": [[name, "Suspended: too many requests"] for name in down]}
    with serving(lambda request: RESULTS if others_work and "oslo" not in request.path else empty) as (url, _):
        env = open_env("deepsearch", endpoint=f"{url}/search{query}")
        session = env.start(env.tasks("test")[0])
        if is_fault:
            with pytest.raises(EnvironmentFaultError, match="engines did not answer"):
                session.step("<search>oslo</search>")
        else:
            assert "No page matches" in session.step("<search>oslo</search>").text


def test_retry_after_is_seconds_or_a_date():
    def asked(value):
        return asked_pause(httpx.Response(429, headers={"Retry-After": value}))

    assert asked(formatdate(time.time() + 3600, usegmt=True)) == pytest.approx(3600, abs=600)
    assert [*map(asked, ("2.5", formatdate(0, usegmt=True), "soon", "-1", "1 Jan 99999 00:00 GMT"))] == [
        2.5,
        0,
        None,
        None,
        None,
    ]
