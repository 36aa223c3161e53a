"""Text that the base model writes itself. Retention trains on one set of it, and a probe measures on another."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from ratchet.common.seeds import derive_seed
from ratchet.prompts.codec import Tokens
from ratchet.storage.files import write_json
from ratchet.training.ports import FrozenModel, ModelCodec, Request
from ratchet.training.samples import Row, TaughtRow, TopTokens, text_row

_SAMPLES, _TOP_TOKENS = "samples.json", "top-tokens.npz"
_QUESTION_TOKENS = 32
# A chat model writes the user's message too. Left to begin it alone, it asks nearly the same thing every time.
_FIRST_WORDS = (
    *("What", "What is the", "Which", "Who", "Where", "When", "Why", "How", "How many", "Is", "Can you", "In"),
    *("Write", "Write a Python", "Explain", "Describe", "List", "Name", "Give", "Tell me", "Compare", "Solve"),
    *("Translate", "Summarize", "Rewrite", "Suggest", "I", "My", "If", "The", "A", "Please"),
)


@dataclass(frozen=True)
class BaseSample:
    prompt: str
    """The prompt, which the user gave or the base model wrote. It is empty for plain text with no prompt."""
    text: str
    context: Tokens
    written: Tokens

    def row(self) -> Row:
        return text_row(self.context, self.written)


def generate_base_samples(
    base: FrozenModel, prompts: Sequence[str | None], tokens: int, purpose: str, advance: Callable[[int], None]
) -> list[BaseSample]:
    """Sample a text for each prompt. With None the model picks its subject. Each `purpose` has its own seeds."""
    samples: list[BaseSample] = []
    for first in range(0, len(prompts), base.width):
        batch = prompts[first : first + base.width]
        seeds = [derive_seed("base sample", purpose, first + number) for number in range(len(batch))]
        samples += (_exchanges if base.codec.has_template else _passages)(base, batch, tokens, seeds)
        advance(len(batch))
    return [sample for sample in samples if sample.written]


def _passages(base: FrozenModel, prompts: Sequence[str | None], tokens: int, seeds: Sequence[int]) -> list[BaseSample]:
    codec, samples = base.codec, []
    contexts = [codec.text_opening + _encoded(codec, prompt or "", tokens) for prompt in prompts]
    replies = _sample(base, [context or (codec.end,) for context in contexts], tokens, seeds)
    for prompt, context, reply in zip(prompts, contexts, replies, strict=True):
        # With no start token, real text has nothing before it, so the first sampled token serves as the context.
        seen, written = (context, reply) if context else (reply[:1], reply[1:])
        samples.append(BaseSample(prompt or "", codec.decode(reply), seen, written))
    return samples


def _exchanges(base: FrozenModel, prompts: Sequence[str | None], tokens: int, seeds: Sequence[int]) -> list[BaseSample]:
    codec = base.codec
    messages = [
        _encoded(codec, prompt or _FIRST_WORDS[seed % len(_FIRST_WORDS)], tokens)
        for prompt, seed in zip(prompts, seeds, strict=True)
    ]
    unfinished = [number for number, prompt in enumerate(prompts) if prompt is None]
    beginnings = [codec.opening + messages[number] for number in unfinished]
    endings = _sample(base, beginnings, _QUESTION_TOKENS, [derive_seed(seeds[number]) for number in unfinished])
    for number, ending in zip(unfinished, endings, strict=True):
        messages[number] += ending[:-1] if ending[-1] in codec.stops else ending
    contexts = [codec.opening + message + codec.to_reply for message in messages]
    return [
        BaseSample(codec.decode(message), codec.decode(reply), context, reply)
        for message, context, reply in zip(messages, contexts, _sample(base, contexts, tokens, seeds), strict=True)
    ]


def _encoded(codec: ModelCodec, prompt: str, reply_tokens: int) -> Tokens:
    room = codec.context_length - len(codec.opening) - len(codec.to_reply) - reply_tokens
    return codec.encode(prompt)[: max(room, codec.context_length // 4)]


def _sample(base: FrozenModel, contexts: Sequence[Tokens], tokens: int, seeds: Sequence[int]) -> list[Tokens]:
    """Sample at temperature 1, so that the rise in another model's loss on the text estimates KL from the base."""
    requests = [
        Request(slot, context, None, min(tokens, base.codec.context_length - len(context)), seed)
        for slot, (context, seed) in enumerate(zip(contexts, seeds, strict=True))
    ]
    replies = base.sample(requests, 1.0)
    base.reset()
    return [reply.tokens for reply in replies]


def save_samples(folder: Path, samples: Sequence[BaseSample]) -> None:
    write_json(folder / _SAMPLES, samples)


def load_samples(folder: Path) -> list[BaseSample]:
    return TypeAdapter(list[BaseSample]).validate_json((folder / _SAMPLES).read_bytes())


def save_top_tokens(folder: Path, by_sample: Sequence[TopTokens]) -> None:
    tokens, log_probs = [one.tokens for one in by_sample], [one.log_probs for one in by_sample]
    np.savez(folder / _TOP_TOKENS, tokens=np.concatenate(tokens), log_probs=np.concatenate(log_probs))


def load_taught_rows(folder: Path) -> list[TaughtRow]:
    with np.load(folder / _TOP_TOKENS) as stored:
        together = TopTokens(stored["tokens"], stored["log_probs"])
    rows, first = [], 0
    for row in map(BaseSample.row, load_samples(folder)):
        teacher = together.at(slice(first, first := first + len(row.positions)))
        rows.append(TaughtRow.of(row, teacher))
    return rows
