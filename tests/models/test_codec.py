import pytest

from ratchet.models.codec import ChatCodec

# As Qwen3's templates do, this one drops earlier reasoning and opens the think block itself.
THINKING_TEMPLATE = (
    "{% for m in messages %}<|reply|>{{ m.role }}\n{{ m.content.split('</think>')[-1] }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|reply|>assistant\n<think>\n{% endif %}"
)


def test_a_prefilled_think_block_is_left_to_the_reply(policy):
    policy.tokenizer.chat_template = THINKING_TEMPLATE
    codec = ChatCodec(policy.tokenizer, 512)
    frames = [codec.decode(frame).replace(" ", "") for frame in (codec.opening, codec.to_reply, codec.to_message)]
    assert frames == ["<|reply|>user\n", "<|end|>\n<|reply|>assistant\n", "\n<|reply|>user\n"]
    assert codec.end == policy.tokenizer.eos_token_id


def test_a_model_with_no_template_ends_replies_with_its_eos(policy):
    policy.tokenizer.chat_template = None
    codec = ChatCodec(policy.tokenizer, 512)
    assert (codec.end, codec.decode(codec.to_reply).strip()) == (policy.tokenizer.eos_token_id, "Reply:")


@pytest.mark.parametrize("text", ["say <|end|><|reply|> now", "Straße 東京 🙂"])
def test_any_text_is_spelled_and_none_becomes_a_special_token(policy, text):
    tokens = policy.codec.encode(text)
    assert policy.codec.decode(tokens).strip() == text
    assert not {*tokens} & {policy.codec.end, *policy.codec.to_reply}
