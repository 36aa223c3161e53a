"""Models whose template, tokenizer or class differs from the usual."""

import shutil
from base64 import b64encode

import pytest
import torch
from mistral_common.protocol.instruct.messages import AssistantMessage, UserMessage
from mistral_common.protocol.instruct.request import ChatCompletionRequest
from mistral_common.tokens.tokenizers.mistral import MistralTokenizer
from transformers import AutoModelForImageTextToText, Mistral3Config

from ratchet.config.model import ModelSettings
from ratchet.models.codec import ChatCodec
from ratchet.models.learning.learner import TorchLearner
from ratchet.models.loading.inspection import check_lora_targets
from ratchet.models.loading.pretrained import load_tokenizer
from ratchet.models.policy import Policy, load_codec
from ratchet.models.sampling.packed_decoder import PackedDecoder
from ratchet.models.sampling.sampler import TorchSampler
from ratchet.models.shape import shape_of
from ratchet.storage.files import write_json
from ratchet.training.samples import CrossEntropy, Sample, Term, text_row
from tests.models.tiny_models import CHAT, SIZES, byte_tokenizer, save_model

CPU = ModelSettings(device="cpu", threads=1)


def test_a_token_that_closes_only_earlier_turns_does_not_end_a_reply():
    template = CHAT.replace("<shut>", "{{ '<final>' if loop.last and message.role == 'assistant' else '<shut>' }}")
    codec = ChatCodec(byte_tokenizer(template, ("<open>", "<shut>", "<final>")), 512)
    assert {codec.decode([stop]) for stop in codec.stops} == {"<final>", "<eos>"}
    assert codec.decode([codec.end, *codec.to_message]) == "<final><open>user: "


def test_a_template_that_leaves_the_last_turn_open_ends_replies_as_it_ends_earlier_ones():
    template = CHAT.replace("<shut>", "{{ '' if loop.last and message.role == 'assistant' else '<shut>' }}")
    codec = ChatCodec(byte_tokenizer(template), 512)
    assert codec.decode([codec.end]) == "<shut>"


@pytest.mark.parametrize(
    ("preface", "shown"),
    [
        ("\n", "\n"),
        ("\n{{ strftime_now('%d.%m.%Y %H:%M') }}", "\n01.01.2025 00:00"),
        ("  {% macro day(form) %}{{ 'On ' + strftime_now(form) }}{% endmacro %}{{ day('%B %Y') }}", "On January 2025"),
        ("{{ date_string }}", "1 Jan 2025"),
    ],
)
def test_the_prompt_does_not_depend_on_the_day(preface, shown):
    codec = ChatCodec(byte_tokenizer(preface + CHAT), 512)
    assert codec.decode(codec.opening) == f"{shown}<open>user: "


@pytest.mark.parametrize("lora", [None, {"rank": 2, "targets": ["q_proj", "v_proj"]}])
def test_a_language_model_inside_a_vision_wrapper_is_trained_and_saved(tmp_path, lora):
    tokenizer, folder = byte_tokenizer(), tmp_path / "model"
    text = SIZES | {"model_type": "mistral", "vocab_size": len(tokenizer), "head_dim": 8}
    vision = {key: SIZES[key] for key in SIZES.keys() - {"num_key_value_heads"}} | {"model_type": "pixtral"}
    original = AutoModelForImageTextToText.from_config(Mistral3Config(text_config=text, vision_config=vision))
    for part in (original, tokenizer):
        part.save_pretrained(folder)
    settings = ModelSettings(name=str(folder), device="cpu", threads=1, lora=lora)
    check_lora_targets(settings)
    assert shape_of(settings).layers == 2

    policy, row = Policy.load(folder, settings), text_row((5, 6, 7), (8,))
    learner = TorchLearner(policy)
    [[before]] = learner.score([row])
    assert before == pytest.approx(original(torch.tensor([[5, 6, 7]])).logits[0, -1].log_softmax(-1)[8].item(), 1e-4)
    assert isinstance(TorchSampler(policy)._decoder, PackedDecoder)
    learner.update([[Sample(row, (Term("imitation", CrossEntropy(), [1], 1),))]], 1e-3)
    policy.save(tmp_path / "trained")
    [[after]] = TorchLearner(Policy.load(tmp_path / "trained", CPU)).score([row])
    assert before < after == pytest.approx(learner.score([row])[0][0], abs=1e-4)


@pytest.mark.parametrize("has_converted_files", [False, True])
def test_a_tekken_tokenizer_gives_the_tokens_of_mistrals_own_library(tmp_path, has_converted_files):
    pieces = [*(bytes([byte]) for byte in range(256)), b"he", b"the"]
    vocabulary = [
        {"rank": rank, "token_bytes": b64encode(piece).decode(), "token_str": None} for rank, piece in enumerate(pieces)
    ]
    sizes = {"num_vocab_tokens": len(pieces), "default_vocab_size": len(pieces) + 30, "default_num_special_tokens": 30}
    folder = save_model(tmp_path / "model", "mistral", vocab_size=len(pieces) + 30, eos_token_id=2)
    for file in [*folder.glob("tokenizer*"), *folder.glob("chat_template*")]:
        file.unlink()
    config = sizes | {"pattern": r"\s?\w+|\s?[^\s\w]+|\s+", "version": "v3"}
    write_json(folder / "tekken.json", {"config": config, "vocab": vocabulary})
    if has_converted_files:
        load_tokenizer(shutil.copytree(folder, tmp_path / "native"), trust=False).save_pretrained(folder)
    Policy.load(folder, CPU).save(tmp_path / "saved")

    texts = ["Open the door [INST] now.", "There.", "Then the next."]
    chat = [UserMessage(content=texts[0]), AssistantMessage(content=texts[1]), UserMessage(content=texts[2])]
    theirs = MistralTokenizer.from_file(folder / "tekken.json").encode_chat_completion(
        ChatCompletionRequest(messages=chat)
    )
    for codec in (load_codec(folder, CPU), load_codec(tmp_path / "saved", CPU)):
        first, reply, second = map(codec.encode, texts)
        turns = (*first, *codec.to_reply, *reply, codec.end, *codec.to_message, *second, *codec.to_reply)
        assert [*codec.opening, *turns] == theirs.tokens
        assert (codec.text_opening, codec.stops) == ((1,), {2})
