"""Ratchet's side of the vLLM sampler, with stand-ins for the engine. test_vllm_engine.py has the real one."""

import asyncio
import json
import math
import pickle
import sys
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
from pydantic import ValidationError

from ratchet.common.errors import OutageError, RatchetError
from ratchet.config.engines import EngineSettings
from ratchet.config.model import ModelSettings
from ratchet.config.vllm import VllmSettings
from ratchet.models.factory import open_replicas
from ratchet.models.loading.adapter_base import BASE_FILES
from ratchet.models.policy import Policy
from ratchet.models.sampling.vllm_engine import Generated
from ratchet.models.sampling.vllm_local import engine_arguments, transfer_backend
from ratchet.models.sampling.vllm_sampler import VllmSampler, open_vllm
from ratchet.prompts.choices import masks_along
from ratchet.training.ports import Request
from ratchet.training.sampler_pool import SamplerPool
from tests.helpers import serving, tiny_policy

CPU = ModelSettings(device="cpu")
END, STUCK = 7, 8


class LastAllowed:
    """Answers with the last token that is allowed. A prompt that starts with STUCK waits until it is cancelled."""

    def __init__(self, log_prob=-0.5):
        self.calls, self.events, self._log_prob = [], [], log_prob

    async def generate(self, call):
        self.calls.append(call)
        if call.prompt[0] == STUCK:
            try:
                await asyncio.Future()
            finally:
                await asyncio.sleep(0.05)
                self.events.append("left")
        return Generated([((call.parameters["allowed_token_ids"] or [END])[-1], self._log_prob)], 3, 1)

    async def check_weights(self):
        pass

    def load_model(self, source):
        self.events.append("loaded")

    def close(self):
        pass


@pytest.fixture(scope="module")
def on_engine(base):
    @contextmanager
    def opened(engine):
        with closing(VllmSampler(base, CPU, lambda *_: engine)) as sampler:
            yield sampler

    return opened


@pytest.fixture
def sample(on_engine):
    def sampled(engine, choices=None, temperature=1.0, seed=0):
        with on_engine(engine) as sampler:
            return sampler.sample([Request(0, (9,), choices, 4, seed)], temperature)[0]

    return sampled


def test_forks_wait_for_no_other_request_and_weights_wait_for_a_cancelled_one(on_engine, base):
    with on_engine(engine := LastAllowed()) as sampler:
        stuck = sampler.submit(Request(0, (STUCK,), None, 4, 0), 1.0)
        forking = sampler.submit(Request(1, (9,), [(1, END), (2, 3, END), (2, 4, END)], 4, 0), 1.0)
        assert (forking.result(30).tokens, stuck.done()) == ((2, 4, END), False)
        # Of two calls of 3 + 1 seconds, only the first one's 3 read a prompt.
        assert sampler.prefill_share() == 3 / 8
        assert stuck.cancel()
        sampler.load_weights(base)
        sampler.reset()
        assert (engine.events, sampler.prefill_share()) == (["left", "loaded"], 0)


def test_a_choice_asks_the_engine_only_where_it_forks(sample):
    engine, choices = LastAllowed(), [(1, 2, 3, END), (1, 2, 4, 5, 6, END), (1, 2, 4, 5, 8, END)]
    reply = sample(engine, choices)
    asked = [(call.prompt, call.parameters["allowed_token_ids"]) for call in engine.calls]
    assert asked == [((9, 1, 2), [3, 4]), ((9, 1, 2, 4, 5), [6, 8])]
    assert (reply.tokens, reply.masks) == (choices[2], masks_along(choices, choices[2]))
    assert reply.log_probs == (0, 0, -0.5, 0, -0.5, 0)

    for seed in (0, 1):
        sample(engine, choices, seed=seed)
    seeds = [call.parameters["seed"] for call in engine.calls]
    assert (seeds[:2], len(set(seeds))) == (seeds[2:4], 4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"temperature": 0.001}, "not at 0.001"),
        ({"temperature": 3}, "not at 3"),
        ({"choices": [(token, END) for token in range(10, 1035)]}, "fork 1025 ways"),
    ],
)
def test_what_vllm_would_alter_or_die_of_never_reaches_it(sample, arguments, message):
    engine = LastAllowed()
    with pytest.raises(RatchetError, match=message):
        sample(engine, **arguments)
    assert engine.calls == []


def test_damaged_weights_are_named(sample):
    with pytest.raises(RatchetError, match="NaN"):
        sample(LastAllowed(math.nan))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"urls": ["node-2:8000"]}, "URL"),
        ({"urls": ["http://me:secret@node"]}, "VLLM_API_KEY"),
        ({"urls": ["http://node", "http://node/"]}, "twice"),
        ({"urls": ["http://node"], "options": {"enforce_eager": True}}, "vllm serve"),
        ({"options": {"dtype": "float16"}}, "model.precision"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, message):
    with pytest.raises(ValidationError, match=message):
        VllmSettings(**settings)


def test_an_engine_starts_at_the_models_gpu_and_takes_the_users_options():
    settings = VllmSettings(gpus=2, options={"max_model_len": 999})
    arguments = engine_arguments(ModelSettings(device="cuda:2", precision="bfloat16"), settings)
    assert (arguments["device_ids"], arguments["max_model_len"], arguments["dtype"]) == ([2, 3], 999, "bfloat16")


def test_weights_are_streamed_wherever_vllm_has_a_way():
    ways = [transfer_backend(gpus, shares_gpu) for shares_gpu in (True, False) for gpus in (1, 2)]
    assert ways == ["ipc", None, "nccl", "nccl"]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder, policy = tmp_path_factory.mktemp("base"), tiny_policy()
    policy.model.generation_config.eos_token_id = [policy.codec.end, 7]
    policy.save(folder)
    return folder


def test_a_missing_library_or_model_is_named(base, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "vllm", None)
    monkeypatch.setenv("VLLM_WORKER_MULTIPROC_METHOD", "spawn")
    with pytest.raises(RatchetError, match=r"ratchet-rl\[vllm\]"):
        open_vllm(base, CPU, VllmSettings())
    with pytest.raises(RatchetError, match="Cannot load the model"):
        open_vllm(tmp_path, CPU, VllmSettings())


class StandIn:
    """Answers as `vllm serve` does, unless `faults` has answers waiting for the path."""

    def __init__(self):
        self.version, self.adapters, self.completions, self.reloaded, self.faults = "default", [], [], [], {}

    def __call__(self, request):
        path, body = request.path.partition("?")[0], json.loads(request.body or "{}")
        if self.faults.get(path):
            return self.faults[path].pop(0)
        match path:
            case "/v1/completions" if body["model"] not in (None, *self.adapters):
                return 404, {}, b"The model does not exist."
            case "/v1/completions":
                self.completions.append(body)
                return completed(0.0)
            case "/v1/models":
                return {"data": [{"id": "base"}, *({"id": name, "parent": "base"} for name in self.adapters)]}
            case "/v1/load_lora_adapter" if body["lora_name"] in self.adapters:
                return 400, {}, b"It has already been loaded."
            case "/v1/load_lora_adapter":
                self.adapters.append(body["lora_name"])
            case "/v1/unload_lora_adapter":
                self.adapters.remove(body["lora_name"])
            case "/update_weight_version":
                self.version = body["new_version"]
            case "/collective_rpc":
                self.reloaded.append({file.name for file in Path(body["kwargs"]["weights_path"]).iterdir()})
        return {"success": True, "weight_version": self.version}


def completed(log_prob):
    return {"choices": [{"token_ids": [7], "logprobs": {"token_logprobs": [log_prob]}}]}


@pytest.fixture
def pauses(monkeypatch):
    pauses = []
    monkeypatch.setattr("ratchet.common.http_calls.time", SimpleNamespace(sleep=pauses.append))
    return pauses


@pytest.fixture
def connect(base, pauses):
    with ExitStack() as stack:

        def connected(*servers, source=base, model=CPU):
            urls = [stack.enter_context(serving(server))[0] for server in servers]
            replicas = open_replicas(source, model, EngineSettings(sampler=VllmSettings(urls=urls, attempts=3)))
            pool = stack.enter_context(closing(SamplerPool(replicas)))
            return pool if len(servers) > 1 else replicas[0]

        yield connected


@pytest.fixture(scope="module")
def adapter(base, tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapter")
    Policy.load(base, ModelSettings(device="cpu", lora={"rank": 2})).save(folder)
    return folder


def ask(replica, *slots):
    return replica.sample([Request(slot, (slot,), None, 4, slot) for slot in slots], 1.0)


def test_few_episodes_reach_all_servers_keep_to_them_and_get_the_policys_stop_tokens(connect, base):
    servers = StandIn(), StandIn()
    pool = connect(*servers)
    for slot in (0, 1, 1, 0):
        ask(pool, slot)
    assert [[body["prompt"][0] for body in server.completions[1:]] for server in servers] == [[0, 0], [1, 1]]
    assert set(servers[0].completions[-1]["stop_token_ids"]) == Policy.load(base, CPU).codec.stops > {7}


def test_a_reply_that_the_server_gave_up_is_never_used(connect):
    replica = connect(server := StandIn())
    server.faults["/v1/completions"] = [{"choices": [completed(0.0)["choices"][0] | {"finish_reason": "abort"}]}]
    with pytest.raises(OutageError, match="gave up a request"):
        ask(replica, 1)


@pytest.mark.parametrize("started_with", [None, {"backend": "ipc"}, {"backend": "nccl"}])
def test_only_a_server_that_was_started_for_nccl_is_streamed_to(connect, monkeypatch, started_with):
    monkeypatch.setattr("ratchet.models.sampling.vllm_servers.find_spec", lambda name: True)
    replica = connect(server := StandIn(), model=ModelSettings(device="cuda"))
    server.faults["/server_info"] = [{"vllm_config": {"weight_transfer_config": started_with, "lora_config": None}}]
    server.faults["/get_world_size"] = [{"world_size": 4}]
    inlet = replica.open_inlet()
    assert bool(inlet) == (started_with == {"backend": "nccl"})
    if inlet:
        server.faults["/update_weights"] = [(503, {}, b"")]
        with pytest.raises(OutageError, match="after 1 attempts"):
            pickle.loads(pickle.dumps(inlet)).call("update_weights", {"update_info": {}})
        assert inlet.workers == 4


def test_each_adapter_has_a_new_name_and_replaces_those_of_earlier_runs(connect, adapter):
    server = StandIn()
    server.adapters = ["somebody-elses", "ratchet-of-a-killed-run"]
    replica = connect(server, source=adapter)
    assert server.reloaded == [set(BASE_FILES)]
    for _ in range(2):
        ask(replica, 1)
        replica.load_weights(adapter)
    names = [body["model"] for body in server.completions[1:]]
    assert (len({*names, *server.adapters}), len(server.adapters), server.adapters[0]) == (4, 2, "somebody-elses")


def test_a_passing_fault_costs_nothing_and_a_lasting_one_is_an_outage(connect, pauses):
    server = StandIn()
    replica = connect(server)
    server.faults["/v1/completions"] = [(503, {}, b""), None]
    assert (ask(replica, 1)[0].tokens, pauses) == ((7,), [1, 2])
    server.faults = {"/v1/completions": [(500, {}, b"")] * 3, "/health": [(503, {}, b"")] * 3}
    with pytest.raises(OutageError, match=r"127.0.0.1:\d+ is down \(500 .* after 3 attempts"):
        ask(replica, 1)


def test_an_adapter_serves_though_the_answer_to_loading_it_was_lost(connect, adapter):
    server = StandIn()

    def forgetful(request):
        answer = server(request)
        return None if request.path == "/v1/load_lora_adapter" and isinstance(answer, dict) else answer

    ask(connect(forgetful, source=adapter), 1)
    assert server.adapters == [server.completions[-1]["model"]]


@pytest.mark.parametrize("source", ["base", "adapter"])
def test_a_restarted_server_is_never_sampled_from(connect, source, request):
    server = StandIn()
    replica = connect(server, source=request.getfixturevalue(source))
    server.__init__()
    with pytest.raises(OutageError, match="restarted"):
        ask(replica, 1)


@pytest.mark.parametrize(
    ("path", "answer", "message"),
    [
        ("/v1/completions", completed(-3.0), "--logprobs-mode processed_logprobs"),
        ("/v1/completions", {"choices": [{"text": "hello"}]}, "token ids"),
        ("/v1/completions", (200, {}, b"<html>"), "as a vLLM server does"),
        ("/v1/completions", (401, {}, b"wrong key abc"), "set VLLM_API_KEY to its key.$"),
        ("/update_weight_version", (404, {}, b""), "VLLM_SERVER_DEV_MODE=1"),
        ("/collective_rpc", (500, {}, b"no such folder"), "no such folder.*same path"),
        ("/v1/load_lora_adapter", (404, {}, b""), "--enable-lora"),
    ],
)
def test_a_server_that_is_set_up_wrongly_is_told_how(connect, adapter, path, answer, message):
    server = StandIn()
    server.faults[path] = [answer]
    with pytest.raises(RatchetError, match=message) as caught:
        connect(server, source=adapter)
    assert not isinstance(caught.value, OutageError)
