"""`ratchet serve`, through OpenAI's own client."""

import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import pytest

from ratchet.agent import Agent
from ratchet.cli import serve as command
from ratchet.common.errors import RatchetError
from ratchet.episodes import Reply
from ratchet.models.sampling.sampler import TorchSampler
from ratchet.tasks.tracking.registry import Registry
from ratchet.tasks.tracking.tracker import Tracker
from tests.helpers import DOORS, doors

pytestmark = pytest.mark.xdist_group("serving")
ASKED = [{"role": "user", "content": "What is 2 + 3?"}]
ADD = {"type": "function", "function": {"name": "add", "parameters": {"type": "object", "properties": {}}}}


def ask(client, messages=ASKED, model="any", **options):
    return client.chat.completions.create(model=model, messages=messages, **options)


@pytest.fixture
def passes(monkeypatch):
    """The decoded prompts of each call of the sampler."""
    seen, sample = [], TorchSampler.sample

    def noted(sampler, requests, temperature):
        seen.append([sampler._policy.codec.decode(request.prompt) for request in requests])
        return sample(sampler, requests, temperature)

    monkeypatch.setattr(TorchSampler, "sample", noted)
    return seen


def script(monkeypatch, text):
    """Has the model say this to every prompt, in as many passes as it takes."""

    def sample(sampler, requests, temperature):
        codec, replies = sampler._policy.codec, []
        tokens = (*codec.encode(text), codec.end)
        for request in requests:
            done = next(
                n for n in range(len(tokens), -1, -1) if request.prompt[len(request.prompt) - n :] == tokens[:n]
            )
            replies.append(Reply(tokens[done : done + request.max_tokens], ()))
        return replies

    monkeypatch.setattr(TorchSampler, "sample", sample)


def test_a_task_gets_the_prompt_and_the_reply_of_its_evaluation_without_its_rows(evaluated_sums, serve, passes):
    [evaluated, *_] = evaluated_sums
    reply = ask(serve("sums"), [{"role": "user", "content": evaluated.goal}])
    assert passes[0] == [evaluated.turns[0].prompt_added]
    assert "You add numbers.\n\nSkills that may help:" in passes[0][0]
    assert (reply.choices[0].message.content, len(passes)) == (evaluated.turns[0].reply.strip(), 5)


def test_observations_get_the_prompts_of_training_and_actions_in_reply(home, serve, passes):
    client, env = serve("doors"), doors()
    with Agent("doors") as agent:
        for task in env.tasks("test")[:4]:
            played = agent.play(DOORS, task.id, temperature=0)
            prompts, own = list(passes), agent.begin(DOORS, played.goal, temperature=0)
            session, messages = env.start(task), []
            for turn in played.turns:
                seen = session.observation
                messages.append({"role": "user", "content": seen.text, "actions": seen.actions})
                reply = ask(client, messages, DOORS, temperature=0, extra_body={"goal": played.goal})
                messages.append(reply.choices[0].message)
                assert reply.choices[0].message.content == own.act(seen.text, seen.actions) == turn.action
                session.step(turn.action)
            assert passes[len(prompts) :] == [prompt for prompt in prompts for _ in ("served", "own")]
            assert (len(prompts) > 1, "hint" in prompts[0][0]) == (True, True)
            passes.clear()


@pytest.mark.parametrize("stop", [None, "the very end"])
def test_a_stream_comes_in_parts_that_add_up_to_the_whole_reply(serve, monkeypatch, stop):
    thought, answer = "Zwei und drei, überlege ich mir gründlich ✓", "Five it is — 五 — and so we come to "
    script(monkeypatch, f"<think>{thought}</think>\n\n{answer}the very end")
    client, options = serve("sums"), {"stop": stop, "max_tokens": 500}
    *chunks, last = ask(client, stream=True, stream_options={"include_usage": True}, **options)
    deltas = [chunk.choices[0].delta.to_dict() for chunk in chunks]
    parts = {key: [delta[key] for delta in deltas if key in delta] for key in ("reasoning_content", "content")}
    assert list(map("".join, parts.values())) == [thought, answer.strip() if stop else f"{answer}the very end"]
    assert min(map(len, parts.values())) > 1
    whole = ask(client, **options)
    assert (whole.choices[0].message.content, whole.usage) == ("".join(parts["content"]), last.usage)


def test_a_tool_call_is_read_whether_streamed_or_not(serve, monkeypatch):
    script(monkeypatch, '<tool_call>\n{"name": "add", "arguments": {"a": 2}}\n</tool_call>')
    client, options = serve("sums"), {"tools": [ADD], "max_tokens": 200}
    with client.chat.completions.stream(model="any", messages=ASKED, **options) as stream:
        streamed = stream.get_final_completion()
    for [choice] in (streamed.choices, ask(client, **options).choices):
        [call] = choice.message.tool_calls
        assert (choice.finish_reason, call.function.name, call.function.arguments) == ("tool_calls", "add", '{"a": 2}')
    with Agent("sums") as agent:
        script(monkeypatch, "Five.")
        assert agent.reply(ASKED, [ADD]) == {"role": "assistant", "content": "Five."}


def test_requests_are_sampled_together_and_each_keeps_its_own_seed_and_temperature(serve, passes):
    def said(number):
        return ask(client, seed=number, temperature=1 + number % 2).choices[0].message.content

    client = serve("sums")
    with ThreadPoolExecutor(16) as threads:
        together = list(threads.map(said, range(16)))
    assert max(map(len, passes)) > 1
    assert (together[:4], len(set(together))) == (list(map(said, range(4))), 16)


def test_32_clients_lose_no_request_while_the_champion_changes_and_is_rolled_back(home, serve):
    registry, has_ended = Registry(Tracker(home).client, home, "ratchet"), threading.Event()
    registry.use(registry.find("1"), "a test")
    client, heard = serve("models:/ratchet@champion"), {f"models:/ratchet/{n}": threading.Event() for n in (1, 2)}

    def keep_asking(number):
        while not has_ended.is_set():
            reply = ask(client, max_tokens=20, stream=bool(number % 2))
            *_, last = chunks = list(reply) if number % 2 else [reply]
            [version] = {chunk.system_fingerprint for chunk in chunks}
            assert last.choices[0].finish_reason
            heard[version].set()

    with ThreadPoolExecutor(32) as threads:
        clients = [threads.submit(keep_asking, number) for number in range(32)]
        try:
            for number in ("1", "2", "1"):
                registry.use(registry.find(number), "a test")
                while ask(client, max_tokens=1).system_fingerprint != f"models:/ratchet/{number}":
                    pass
                heard[f"models:/ratchet/{number}"].clear()
                assert heard[f"models:/ratchet/{number}"].wait(120)
        finally:
            has_ended.set()
    assert [one.exception() for one in clients] == [None] * 32


def test_a_champion_that_cannot_be_loaded_leaves_the_last_one_serving(home, serve):
    client, complaints = Tracker(home).client, threading.Event()
    client.set_registered_model_alias("adder", "live", "1")
    served = serve("models:/adder@live", say=lambda line: "stays" in line and complaints.set())
    client.set_registered_model_alias("adder", "live", client.create_model_version("adder", str(home.root)).version)
    assert complaints.wait(60)
    assert ask(served, max_tokens=1).system_fingerprint == "models:/adder/1"


def test_bad_requests_are_refused_with_their_cause_and_the_server_goes_on(serve):
    sums, steps, goal = serve("sums"), serve("doors"), {"extra_body": {"goal": "Leave."}}
    seen, wrong = {"role": "user", "content": "A room."}, {"role": "assistant", "content": "fly"}
    offered = seen | {"actions": ["read note"]}
    for client, messages, options, status, cause in [
        (sums, [], {}, 400, "messages must be a list"),
        (sums, [seen | {"tool_calls": 5}], {}, 400, "cannot be read"),
        (sums, ASKED, {"n": 2}, 400, "n: "),
        (sums, ASKED, {"temperature": -1}, 400, "temperature"),
        (sums, [seen | {"content": "1 " * 5000}], {"stream": True}, 400, "may have 2,000"),
        (sums, [seen | {"content": "1" * 30_000}], {}, 413, "20,000 bytes"),
        (sums, ASKED, goal, 400, "takes a conversation"),
        (steps, [seen], goal, 400, "give the observation's `actions`"),
        (steps, [seen | {"actions": "read"}], goal, 400, "a list of texts"),
        (steps, [offered, offered], goal, 400, "take turns"),
        (steps, [offered, wrong, offered], goal, 400, "Reply 1 is not among"),
    ]:
        with pytest.raises(openai.APIStatusError, match=cause) as refused:
            ask(client, messages, **options)
        assert refused.value.status_code == status
    assert ask(sums, max_tokens=3).usage.completion_tokens == 3


def test_a_full_server_says_so_and_a_client_that_leaves_frees_its_place(serve, monkeypatch):
    client, may_go_on, sample = serve("sums", most_requests=1), threading.Semaphore(), TorchSampler.sample
    monkeypatch.setattr(TorchSampler, "sample", lambda *given: may_go_on.acquire(timeout=60) and sample(*given))
    with ask(client, stream=True, max_tokens=1000), pytest.raises(openai.RateLimitError):
        ask(client)
    may_go_on.release(2)
    assert ask(client.with_options(max_retries=5), max_tokens=1).usage.completion_tokens == 1


def test_a_failure_of_the_model_ends_its_requests_and_not_the_server(serve, monkeypatch):
    client = serve("sums", say=(log := []).append)
    with monkeypatch.context() as patch, pytest.raises(openai.InternalServerError):
        patch.setattr(TorchSampler, "sample", lambda *_: 1 / 0)
        ask(client)
    assert ("division by zero" in log[0], ask(client, max_tokens=1).usage.completion_tokens) == (True, 1)


def test_a_key_is_checked_and_without_one_only_programs_of_this_machine_are_served(serve, monkeypatch):
    def status(client, **headers):
        return httpx.get(f"{client.base_url}models", headers=headers, trust_env=False).status_code

    locked, open_ = serve("sums", key="a long secret"), serve("sums")
    assert [model.id for model in locked.models.list()] == ["sums"]
    with pytest.raises(openai.AuthenticationError):
        ask(locked.with_options(api_key="a long secre"))
    assert [status(locked), status(open_), status(open_, host="shop.test"), status(open_, origin="null")] == [
        *(401, 200, 403, 403)
    ]
    monkeypatch.delenv("RATCHET_API_KEY", raising=False)
    with pytest.raises(RatchetError, match="Set RATCHET_API_KEY"):
        command.serve("sums", host="0.0.0.0")
    with pytest.raises(RatchetError, match="already in use"):
        command.serve("sums", port=open_.base_url.port)
    with pytest.raises(RatchetError, match=r"train\.steps cannot be set"):
        command.serve("sums", settings=["train.steps=1"])
