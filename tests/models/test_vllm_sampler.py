"""Ratchet's side of the vLLM sampler, with stand-ins for the engine. test_vllm_engine.py has the real one."""

import json
import math
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace

import pytest
from pydantic import ValidationError

from ratchet.common.errors import OutageError, RatchetError
from ratchet.config.model import ModelSettings
from ratchet.config.vllm import VllmSettings
from ratchet.models.loading.adapter_base import BASE_FILES
from ratchet.models.policy import Policy
from ratchet.models.sampling.vllm_local import engine_arguments
from ratchet.models.sampling.vllm_sampler import VllmSampler, open_vllm
from ratchet.prompts.choices import masks_along
from ratchet.training.ports import Request
from tests.helpers import serving, tiny_policy

CPU = ModelSettings(device="cpu")
END = 0


class LastAllowed:
    def __init__(self, log_prob=-0.5):
        self.calls, self._log_prob = [], log_prob

    def generate(self, calls):
        self.calls += calls
        return [[((call.parameters["allowed_token_ids"] or [END])[-1], self._log_prob)] for call in calls]


def sample(engine, choices=None, temperature=1.0, seed=0):
    sampler = VllmSampler(engine, frozenset({END}), 1, ExitStack())
    return sampler.sample([Request(0, (9,), choices, 4, seed)], temperature)[0]


def test_a_choice_asks_the_engine_only_where_it_forks():
    engine, choices = LastAllowed(), [(1, 2, 3, END), (1, 2, 4, 5, 6, END), (1, 2, 4, 5, 7, END)]
    reply = sample(engine, choices)
    asked = [(call.prompt, call.parameters["allowed_token_ids"]) for call in engine.calls]
    assert asked == [((9, 1, 2), [3, 4]), ((9, 1, 2, 4, 5), [6, 7])]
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
        ({"choices": [(token, END) for token in range(1, 1026)]}, "fork 1025 ways"),
    ],
)
def test_what_vllm_would_alter_or_die_of_never_reaches_it(arguments, message):
    engine = LastAllowed()
    with pytest.raises(RatchetError, match=message):
        sample(engine, **arguments)
    assert engine.calls == []


def test_damaged_weights_are_named():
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

        def connected(*servers, source=base):
            urls = [stack.enter_context(serving(server))[0] for server in servers]
            return stack.enter_context(closing(open_vllm(source, CPU, VllmSettings(urls=urls, attempts=3))))

        yield connected


@pytest.fixture(scope="module")
def adapter(base, tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapter")
    Policy.load(base, ModelSettings(device="cpu", lora={"rank": 2})).save(folder)
    return folder


def ask(replica, *slots):
    return replica.sample([Request(slot, (slot,), None, 4, slot) for slot in slots], 1.0)


def test_a_slot_keeps_to_its_server_and_gets_the_policys_stop_tokens(connect, base):
    servers = StandIn(), StandIn()
    replica = connect(*servers)
    for slots in ((2, 8, 16, 25), (25, 16)):
        ask(replica, *slots)
    asked = [sorted(body["prompt"][0] for body in server.completions[1:]) for server in servers]
    assert asked == [[2, 16, 16], [8, 25, 25]]
    assert set(servers[0].completions[-1]["stop_token_ids"]) == Policy.load(base, CPU).codec.stops > {7}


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
