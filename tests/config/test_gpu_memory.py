"""The estimate against real tensors of a tiny model, and what a dry run says of large ones."""

import shlex

import pytest
import torch
from ruamel.yaml import YAML
from transformers import Qwen2Config, Qwen2ForCausalLM

from ratchet.cli import dry_run
from ratchet.cli.run import run
from ratchet.common.errors import RatchetError
from ratchet.config.gpu_memory import GB, MemoryEstimate
from ratchet.config.loading import load_config
from ratchet.models.learning.learner import TorchLearner
from ratchet.models.learning.predictor import Predictor
from ratchet.models.policy import Policy
from ratchet.models.sampling.sampler import TorchSampler
from ratchet.models.shape import shape_of
from ratchet.training.imitation import imitation_samples
from ratchet.training.ports import Request
from ratchet.training.samples import Row
from tests.models.rows import accumulate_gradients

QWEN_7B = {"hidden_size": 3584, "intermediate_size": 18944, "num_hidden_layers": 28, "vocab_size": 152064}
QWEN_7B |= {"num_attention_heads": 28, "num_key_value_heads": 4}
LORA = "model.lora={rank: 32, alpha: 64}"
ZERO = ["engines.ray={address: local}", "engines.learner={kind: deepspeed, ranks: 4}"]


def size_of(tensors):
    return sum({one.untyped_storage().data_ptr(): one.untyped_storage().nbytes() for one in tensors}.values())


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("lora", ["null", "{rank: 2}"])
def test_the_arithmetic_matches_real_tensors(workspace, policy, precision, lora):
    sizes = {"hidden_size": 48, "intermediate_size": 200, "num_attention_heads": 6, "num_key_value_heads": 2}
    folder = workspace.root / "toy"
    Qwen2ForCausalLM(Qwen2Config(vocab_size=len(policy.tokenizer), num_hidden_layers=3, **sizes)).save_pretrained(
        folder
    )
    policy.tokenizer.save_pretrained(folder)
    model = f"{{name: toy, device: cpu, precision: {precision}, lora: {lora}, sampler_width: 3, microbatch_tokens: 1}}"
    changes = [f"model={model}", "model.gradient_checkpointing=false", "prompt.max_prompt_tokens=127"]
    config = load_config(workspace.root, assignments=[*changes, "prompt.max_reply_tokens=1"])
    estimate = MemoryEstimate(config, shape_of(config.model), precision == "bfloat16", GB)
    toy = Policy.load(folder, config.model)
    row, learner, sampler = (
        Row(tuple(range(129)), 1.0, (128,), (None,), (0.0,), (0,)),
        TorchLearner(toy),
        TorchSampler(toy),
    )

    learner.update([imitation_samples([row], 1)], 1e-3)
    accumulate_gradients(learner, imitation_samples([row], 1))
    weights, adam = list(toy.model.parameters()), learner._optimiser._rules["optimiser"].state.values()
    assert estimate.learner_state() == {
        "trained weights": size_of(toy.trainable().values()),
        "frozen weights": size_of(weight for weight in weights if not weight.requires_grad),
        "KL reference": size_of(learner._optimiser._reference._copies.values()),
        "AdamW": size_of(state[moment] for state in adam for moment in ("exp_avg", "exp_avg_sq")),
    }
    assert estimate.update()["gradients"] == size_of(weight.grad for weight in toy.trainable().values())

    sampler.sample([Request(slot, (slot, *range(127)), None, 1, 0) for slot in range(3)], 1.0)
    assert estimate.rollout()["KV cache"] == size_of(sampler._decoder._caches.values())

    kept, predictor = [], Predictor(toy)
    with torch.autograd.graph.saved_tensors_hooks(kept.append, lambda _: None), predictor.running():
        predictor([row])
    real, update = size_of([*kept, *weights]) - size_of(weights), estimate.update()
    assert real <= update["activations"] + update.get("bfloat16 copies of weights", 0) <= 1.4 * real


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """A folder with Qwen2.5-7B's shape, and no weights."""
    Qwen2Config(**QWEN_7B).save_pretrained(folder := tmp_path_factory.mktemp("large"))
    return folder


@pytest.fixture
def planned(workspace, large, monkeypatch, capsys):
    """Gives the comments of a dry run."""
    monkeypatch.chdir(workspace.root)

    def comments(*settings, gigabytes=80):
        run("laptop", None, [f"model.name={large}", *settings], None, True, gigabytes)
        shown = capsys.readouterr().out
        assert YAML().load(shown)["stages"]
        return "\n".join(line for line in shown.splitlines() if line.startswith("#"))

    return comments


@pytest.mark.parametrize(
    ("settings", "gigabytes", "advised"),
    [
        ([], 80, "model.lora"),
        ([LORA, "model.sampler_width=16", "model.gradient_checkpointing=false"], 40, "checkpointing=true"),
        ([LORA, "engines.sampler={kind: vllm, gpu_memory_share: 0.1}"], 80, "gpu_memory_share=0.25"),
        (ZERO, 80, "engines.learner.zero=3"),
    ],
)
def test_what_does_not_fit_is_named_and_the_advice_makes_it_fit(planned, settings, gigabytes, advised):
    said = planned(*settings, gigabytes=gigabytes)
    advice = shlex.split(said.partition("It would fit with: ")[2])[1::2]
    assert "DOES NOT FIT" in said
    assert any(advised in change for change in advice), said
    assert "DOES NOT FIT" not in planned(*settings, *advice, gigabytes=gigabytes)


def test_zero_shards_what_its_stage_says(planned):
    # 7.6 billion weights of four bytes are 28.4 GB.
    assert all(part in planned(*ZERO) for part in ("5 × 80 GB", "28.4  trained weights", "7.1  gradients"))
    offloaded = planned(*ZERO, "engines.learner.zero=3", "engines.learner.offload=true")
    assert ("7.1  trained weights" in offloaded, "AdamW" in offloaded) == (True, False)
    assert "It needs larger GPUs" in planned(gigabytes=8)


def test_vllm_holds_its_share_during_an_update_only_if_it_cannot_sleep(planned):
    def at_peak(*settings):
        said = planned(LORA, "engines.sampler={kind: vllm, gpu_memory_share: 0.3}", *settings)
        return {part for part in ("vLLM's share", "gradients") if part in said}

    assert at_peak() == {"vLLM's share"}
    assert at_peak("engines.overlap=true") == {"vLLM's share", "gradients"}
    assert at_peak("engines.sampler.options={enable_sleep_mode: false}") == {"vLLM's share", "gradients"}


def test_the_gpus_present_are_counted(planned, monkeypatch):
    assert "`--gpu-memory GB` estimates" in planned("model.device=cpu", gigabytes=None)
    monkeypatch.setattr(dry_run, "gpu_sizes", lambda: [24 * GB, 48 * GB])
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert "1 × 48 GB" in planned("model.device=cuda:1", gigabytes=None)


@pytest.mark.parametrize(
    ("setting", "gigabytes", "message"),
    [
        ("model.device=cuda:99", None, "model.device is cuda:99"),
        ("model.name=./gone", 80, "neither a folder nor a model"),
        ("model.lora={targets: [q_prj]}", 80, "Did you mean q_proj"),
        ("seed=0", float("nan"), "--gpu-memory must be a size"),
    ],
)
def test_a_dry_run_refuses_what_a_run_would(planned, setting, gigabytes, message):
    with pytest.raises(RatchetError, match=message):
        planned(setting, gigabytes=gigabytes)
