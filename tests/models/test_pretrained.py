"""The right-hand column of the design on a real pretrained model: window, free and LoRA."""

import httpx2
import pytest

from ratchet.config.model import ModelSettings
from ratchet.models.policy import Policy, load_codec
from ratchet.models.sampling.packed_decoder import PackedDecoder
from ratchet.prompts.settings import PromptSettings
from ratchet.training.loop import run_step
from ratchet.training.rollout import Play, roll_out
from ratchet.training.samples import rows_of
from tests.helpers import doors, stage_of

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def smol():
    return Policy.load(MODEL, ModelSettings(name=MODEL, device="cpu", lora={"rank": 4}))


def test_a_cached_model_is_loaded_and_saved_without_asking_the_hub(smol, monkeypatch, tmp_path):
    asked = []
    monkeypatch.setattr(httpx2.Client, "send", lambda client, request, **_: asked.append(request.url))
    smol.save(tmp_path)
    for source in (MODEL, tmp_path):
        assert (
            Policy.load(source, smol.settings).codec.stops
            == load_codec(source, smol.settings).stops
            == smol.codec.stops
        )
    assert asked == []


def test_joined_frames_equal_the_models_own_template(smol):
    codec, texts = smol.codec, ["Where is it?", "In the hall.", "Go there."]
    first, reply, second = map(codec.encode, texts)
    messages = [
        {"role": role, "content": text} for role, text in zip(["user", "assistant", "user"], texts, strict=True)
    ]
    joined = (*codec.opening, *first, *codec.to_reply, *reply, codec.end, *codec.to_message, *second, *codec.to_reply)
    assert list(joined) == smol.tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]


def test_tsrl_updates_make_the_demonstration_likelier(smol):
    prompt = PromptSettings(context="window", actions="free", max_reply_tokens=8)
    stage = stage_of(smol, doors(train_tasks=1, max_turns=2), prompt=prompt, tasks=1, group_size=2, learning_rate=5e-4)
    assert isinstance(stage.agent.sampler._decoder, PackedDecoder)
    [demonstration] = stage.demonstrations.values()
    rows = stage.demonstration_rows(demonstration)
    reply = smol.codec.decode([rows[0].tokens[place] for place in rows[0].positions])
    assert reply == "<think>The note may say which door it is.</think><action>read note</action><|im_end|>"
    before = sum(map(sum, stage.learner.score(rows)))

    history = [run_step([stage], number) for number in range(2)]

    assert [(metrics["trigger_rate"], metrics["lambda"]) for metrics in history] == [(1, 1), (1, 0.99)]
    assert history[0]["expert_tokens"] == sum(len(row.positions) for row in rows)
    assert abs(history[0]["loss/kl"]) < 1e-7 < history[1]["loss/kl"]
    assert sum(map(sum, stage.learner.score(rows))) > before + 5

    [episode] = roll_out(stage.agent, stage.env, [Play(stage.env.tasks("train")[0], 0)], 0.6)
    [row] = rows_of(episode.turns[-1:], 0.6)
    assert stage.learner.score([row])[0] == pytest.approx(row.sampled_log_probs, abs=1e-3)
