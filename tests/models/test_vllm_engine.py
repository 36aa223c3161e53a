"""The sampler on a real vLLM engine, started by Ratchet and as a server. CONTRIBUTING.md says how to run these."""

import math
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from importlib.util import find_spec

import httpx
import psutil
import pytest
import torch

from ratchet.common.errors import OutageError, RatchetError, WorkerLostError
from ratchet.config.model import ModelSettings
from ratchet.config.vllm import VllmSettings
from ratchet.models.devices import uses_bfloat16
from ratchet.models.learning.learner import TorchLearner
from ratchet.models.pocket.architecture import new_pocket
from ratchet.models.policy import Policy
from ratchet.models.sampling import vllm_sampler
from ratchet.models.sampling.sampler import TorchSampler
from ratchet.models.sampling.vllm_local import CPU_WORKER, LocalEngine
from ratchet.models.sampling.vllm_sampler import open_vllm
from ratchet.prompts.choices import masks_along
from ratchet.results.history import read_history
from ratchet.training.ports import Request
from ratchet.training.rollout import Play, PromptedPolicy, roll_out
from ratchet.training.samples import rows_of
from tests.helpers import DOORS, POCKET_PROMPT, REPOSITORY, TEXTS, doors, run_plainly
from tests.loopback import run_on_loopback

pytestmark = pytest.mark.skipif(not find_spec("vllm"), reason="needs vLLM: see CONTRIBUTING.md")
FULL = ModelSettings(sampler_width=8)
LORA = ModelSettings(sampler_width=8, lora={"rank": 4})
EAGER = VllmSettings(options={"enforce_eager": True}, gpu_memory_share=0.15)
TOLERANCE = 0.2 if uses_bfloat16(FULL) else 2e-4


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """A pocket model of the default shape, so with a tied head, whose own defaults would narrow the distribution."""
    folder = tmp_path_factory.mktemp("my wörk space")
    policy = new_pocket(TEXTS * 3, FULL, seed=0)
    policy.model.generation_config.update(do_sample=True, top_k=2, top_p=0.5, repetition_penalty=2.0)
    policy.save(folder)
    return folder


@contextmanager
def serve(model, *flags):
    from vllm.platforms import current_platform

    flags += (f"--worker-cls={CPU_WORKER}",) if current_platform.is_cpu() else ()
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    process = subprocess.Popen(
        [
            *(sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", model, "--host=127.0.0.1", f"--port={port}"),
            *("--logprobs-mode=processed_logprobs", "--enforce-eager", "--gpu-memory-utilization=0.15"),
            *(f"--dtype={'bfloat16' if uses_bfloat16(FULL) else 'float32'}", "--disable-uvicorn-access-log", *flags),
            "--enable-per-request-metrics",
        ],
        env=os.environ | {"VLLM_SERVER_DEV_MODE": "1", "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1"},
        start_new_session=True,
    )
    url = f"http://127.0.0.1:{port}"
    try:
        while True:
            assert process.poll() is None, "vllm serve did not start"
            with suppress(httpx.TransportError):
                httpx.get(f"{url}/health").raise_for_status()
                break
            time.sleep(1)
        yield url
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.fixture(scope="module")
def url(base):
    with serve(base, "--enable-lora", "--max-lora-rank=8") as url:
        yield url


@pytest.fixture(scope="module", params=["local", "server"])
def replica(request, base):
    settings = EAGER if request.param == "local" else VllmSettings(urls=[request.getfixturevalue("url")])
    with closing(open_vllm(base, LORA, settings)) as replica:
        yield replica


@pytest.fixture
def policy(base, replica):
    replica.load_weights(base)
    return Policy.load(base, FULL)


def gap(policy, replica, actions="free", temperature=0.6):
    """The largest difference in log-probability between what the replica sampled and the learner."""
    env, prompt = doors(), POCKET_PROMPT.model_copy(update={"actions": actions})
    plays = [Play(task, seed) for seed, task in enumerate(env.tasks("train")[:4])]
    episodes = roll_out(PromptedPolicy(policy.codec, replica, prompt), env, plays, temperature)
    rows = [row for episode in episodes for row in rows_of(episode.turns, temperature)]
    scored = zip(rows, TorchLearner(policy).score(rows), strict=True)
    return max(abs(a - b) for row, scores in scored for a, b in zip(scores, row.sampled_log_probs, strict=True))


@torch.no_grad()
def disturb(policy, by=0.05):
    for weight in policy.trainable().values():
        weight += by * torch.randn_like(weight)


def ask(policy, seed=0, choices=None, max_tokens=8):
    codec = policy.codec
    prompt = (*codec.opening, *codec.encode(TEXTS[0]), *codec.to_reply)
    choices = choices and [(*codec.encode(choice), codec.end) for choice in choices]
    return Request(seed % 8, prompt, choices, max_tokens, seed)


@pytest.mark.parametrize("actions", ["free", "choice"])
@pytest.mark.parametrize("temperature", [0.6, 1.0])
def test_log_probabilities_are_the_learners(policy, replica, actions, temperature):
    assert gap(policy, replica, actions, temperature) < TOLERANCE


@pytest.mark.parametrize("choices", [None, ["open red", "open green", "read note"]])
def test_temperature_zero_gives_the_torch_samplers_reply(policy, replica, choices):
    [ours], [theirs] = (one.sample([ask(policy, choices=choices)], 0) for one in (replica, TorchSampler(policy)))
    assert (ours.tokens, ours.masks) == (theirs.tokens, theirs.masks)
    assert ours.log_probs == pytest.approx(theirs.log_probs, abs=TOLERANCE)


def test_a_reply_follows_from_its_seed_whatever_else_is_in_the_batch(policy, replica):
    requests = [ask(policy, seed) for seed in range(6)]
    together = [reply.tokens for reply in replica.sample(requests, 2)]
    assert len(set(together)) == 6
    assert replica.sample(requests[3:4], 2)[0].tokens == together[3]


def test_a_free_reply_ends_with_its_stop_token_or_at_its_limit(policy, replica):
    replies = replica.sample([ask(policy, seed, max_tokens=60) for seed in range(32)], 2)
    stopped = [reply.tokens[-1] in policy.codec.stops for reply in replies]
    assert set(stopped) == {True, False}
    for reply, has_stopped in zip(replies, stopped, strict=True):
        assert policy.codec.stops.isdisjoint(reply.tokens[:-1])
        assert has_stopped or len(reply.tokens) == 60


def test_choices_are_drawn_with_their_reported_probabilities(policy, replica):
    requests = [ask(policy, seed, ["open red", "open green", "read note", "read red"]) for seed in range(240)]
    replies = replica.sample(requests, 2)
    counts = Counter(reply.tokens for reply in replies)
    assert set(counts) == set(requests[0].choices)
    for reply in replies:
        assert reply.masks == masks_along(requests[0].choices, reply.tokens)
        assert counts[reply.tokens] / 240 == pytest.approx(math.exp(sum(reply.log_probs)), abs=0.1)


@pytest.mark.parametrize("settings", [FULL, LORA], ids=["full", "lora"])
def test_each_sync_reaches_the_sampler_though_the_path_is_the_same(policy, replica, base, settings, tmp_path):
    policy = Policy.load(base, settings)
    for _ in range(3):
        disturb(policy)
        assert gap(policy, replica) > 2 * TOLERANCE
        policy.save(tmp_path)
        replica.load_weights(tmp_path)
        for file in tmp_path.iterdir():
            file.unlink()
        assert gap(policy, replica) < TOLERANCE


def test_a_short_reply_overtakes_long_ones_which_can_be_cancelled_and_the_time_is_split(policy, replica, base):
    replica.reset()
    # Greedy replies of an untrained model repeat one token, and so never stop.
    long = [replica.submit(ask(policy, seed, max_tokens=400), 0) for seed in range(3)]
    short = replica.submit(ask(policy, 3, ["open red", "open green", "read note"]), 1.0)
    assert short.result().masks
    assert [reply.cancel() for reply in long] == [True] * 3
    replica.load_weights(base)
    replica.sample([ask(policy, max_tokens=30)], 0)
    assert 0 < replica.prefill_share() < 1
    assert gap(policy, replica) < TOLERANCE


def test_a_reply_ends_at_a_stop_text_as_the_torch_samplers_does(policy, replica):
    whole = replica.sample([request := ask(policy, max_tokens=100)], 0)[0].tokens
    stopped = replace(request, stop_texts=(policy.codec.decode(whole[:2]),))
    assert [one.sample([stopped], 0)[0].tokens for one in (replica, TorchSampler(policy))] == [whole[:2]] * 2
    unstopped = replace(request, stop_texts=("never said",))
    assert replica.sample([unstopped], 0)[0].tokens == whole


def test_one_engine_serves_adapters_and_whole_models_in_turn(policy, replica, base, adapted, tmp_path):
    other = new_pocket(TEXTS * 3, FULL, seed=1)
    other.save(tmp_path / "other")
    for model, source in [adapted, (policy, base), (other, tmp_path / "other"), adapted]:
        replica.sleep()
        replica.wake()
        assert replica.switch_to(source)
        assert gap(model, replica) < TOLERANCE


@pytest.mark.parametrize("lora", ["null", "{rank: 4}"])
def test_a_run_starts_one_engine_for_its_stages_and_evaluations(workspace, monkeypatch, lora):
    """On a GPU this also has the engine sleep, and streams whole models into it."""
    started = []
    monkeypatch.setattr(vllm_sampler, "LocalEngine", lambda *given: started.append(given) or LocalEngine(*given))
    sampler = "engines.sampler={kind: vllm, gpu_memory_share: 0.15, options: {enforce_eager: true}}"
    stages = f'stages=[{{env: "{DOORS}", name: one}}, {{env: "{DOORS}", name: two}}]'
    # vLLM has no kernel for the narrow heads of the tests' usual model.
    run = run_plainly(workspace, sampler, stages, f"model.lora={lora}", "model.pocket.width=128", "train.steps=3")
    gaps = [step["sampler_gap"] for name in ("one", "two") for step in read_history(run.folder.path / name)]
    assert (len(started), len(gaps)) == (1, 6)
    assert max(gaps) < TOLERANCE


@pytest.mark.skipif(not find_spec("ray") or torch.cuda.is_available(), reason="needs Ray, and vLLM's CPU build")
def test_engines_on_ray_all_get_work_outlive_a_stage_and_are_replaced_when_lost(workspace, tmp_path):
    sampler = "{kind: vllm, gpu_memory_share: 0.15, options: {enforce_eager: true}}"
    command = [sys.executable, "-m", "tests.tasks.ray_samplers_scenario", workspace.root, sampler]
    run_on_loopback(command, cwd=REPOSITORY, env=os.environ | {"HOME": str(tmp_path)})


def test_weights_that_cannot_be_loaded_are_a_clear_error(policy, replica, tmp_path):
    (tmp_path / "adapter_config.json").write_text("{}")
    with pytest.raises(RatchetError, match="vLLM"):
        replica.load_weights(tmp_path)


@pytest.fixture
def adapted(base, tmp_path):
    policy = Policy.load(base, LORA)
    disturb(policy)
    policy.save(tmp_path / "adapter")
    return policy, tmp_path / "adapter"


def test_an_engine_opens_on_an_adapter_that_carries_its_base_outlasts_ctrl_c_and_leaves_no_process(adapted):
    policy, folder = adapted
    others = set(psutil.Process().children(recursive=True))
    with closing(open_vllm(folder, FULL, EAGER)) as replica:
        started = set(psutil.Process().children(recursive=True)) - others
        engines = [child for child in started if child.name().startswith("VLLM")]
        for engine in engines:
            engine.send_signal(signal.SIGINT)
        assert gap(policy, replica) < TOLERANCE
    assert engines
    assert psutil.wait_procs(engines, timeout=30)[1] == []


def test_an_engine_ends_with_a_killed_run_and_its_death_is_a_lost_worker(base):
    policy = Policy.load(base, FULL)
    with closing(open_vllm(base, FULL, EAGER)) as replica:
        # As when this process dies, and in the middle of a batch.
        threading.Timer(1, replica._engine._keeper.stdin.close).start()
        with pytest.raises(WorkerLostError, match="engine died"):
            replica.sample([ask(policy, seed, max_tokens=2000) for seed in range(500)], 1)


def test_a_server_is_taken_over_whatever_it_holds_and_the_last_user_is_told(adapted, url, tmp_path):
    policy, folder = adapted
    other = new_pocket(TEXTS * 3, FULL, seed=1)
    other.save(tmp_path / "other")
    with closing(open_vllm(tmp_path / "other", FULL, VllmSettings(urls=[url]))) as first:
        assert gap(other, first) < TOLERANCE
        with closing(open_vllm(folder, LORA, VllmSettings(urls=[url]))) as second:
            second.load_weights(folder)
            assert gap(policy, second) < TOLERANCE
        assert len(httpx.get(f"{url}/v1/models").json()["data"]) == 2
        with pytest.raises(OutageError, match="no longer holds this run's weights"):
            first.sample([ask(other)], 1)


def test_a_pretrained_model_by_its_hub_name_then_with_an_adapter(tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    policy = Policy.load(name, LORA)
    with closing(open_vllm(name, LORA, EAGER)) as replica:
        assert gap(policy, replica) < 5 * TOLERANCE
        disturb(policy, by=0.01)
        policy.save(tmp_path)
        replica.load_weights(tmp_path)
        assert gap(policy, replica, "choice") < 5 * TOLERANCE
        assert replica.switch_to(name)
        replica.open_inlet()
        assert not replica.switch_to(name)
