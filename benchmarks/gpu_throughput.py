"""Rollout and update throughput on a randomly initialised model, against padded `generate` and padded training."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from transformers import AutoModelForCausalLM, Qwen2Config

from ratchet.bench.padded import PaddedLearner, generate
from ratchet.bench.timing import Side, Timing
from ratchet.bench.updates import timed_update
from ratchet.bench.workload import seed_skills
from ratchet.common.seeds import derive_seed, generator
from ratchet.config.model import ModelSettings
from ratchet.envs.base import Advice, Environment
from ratchet.models.learning.learner import TorchLearner
from ratchet.models.pocket.architecture import train_tokenizer
from ratchet.models.policy import Policy, add_adapter, pick_device, uses_bfloat16
from ratchet.models.sampling.sampler import TorchSampler
from ratchet.prompts.codec import Codec, Tokens
from ratchet.prompts.conversation import Conversation
from ratchet.prompts.settings import PromptSettings
from ratchet.prompts.text_recorder import TextRecorder
from ratchet.training.ports import Request
from ratchet.training.samples import Row

QWEN_1_5B = {
    "hidden_size": 1536,
    "intermediate_size": 8960,
    "num_hidden_layers": 28,
    "num_attention_heads": 12,
    "num_key_value_heads": 2,
    "vocab_size": 151_936,
}
Rounds = Sequence[Sequence[Request]]
"""For each turn, the request of every episode."""


@dataclass(frozen=True)
class Batch:
    tasks: int
    group_size: int
    turns: int
    reply_tokens: int
    update_rows: int


def random_policy(env: Environment, batch: Batch, shape: dict[str, int], settings: ModelSettings) -> Policy:
    """Its tokenizer is made from the prompts, so that they have about a token a word, as with Qwen's own."""
    recorded_rounds(env, recorder := TextRecorder(), batch)
    tokenizer = train_tokenizer(recorder.texts, min(shape["vocab_size"], 4096))
    config = Qwen2Config(**shape, tie_word_embeddings=True, eos_token_id=tokenizer.eos_token_id)
    dtype = torch.bfloat16 if settings.lora and uses_bfloat16(settings) else torch.float32
    torch.manual_seed(0)
    with pick_device(settings.device):
        model = AutoModelForCausalLM.from_config(config, dtype=dtype)
    return Policy(add_adapter(model, settings, 0) if settings.lora else model, tokenizer, settings)


def recorded_rounds(env: Environment, codec: Codec, batch: Batch) -> Rounds:
    """`window` prompts with skills, along random walks. A random model's own replies would never leave the start."""
    rounds: list[list[Request]] = [[] for _ in range(batch.turns)]
    tasks = [task for task in env.tasks("train")[: batch.tasks] for _ in range(batch.group_size)]
    for slot, task in enumerate(tasks):
        with env.start(task) as session:
            conversation = Conversation(codec, PromptSettings(), env, session.goal, seed_skills(env, task))
            for turn, requests in enumerate(rounds):
                prompt = conversation.prompt(session.observation)
                requests.append(Request(slot, prompt.tokens, None, batch.reply_tokens, derive_seed(slot, turn)))
                action = generator(slot, turn).choice(session.observation.actions)
                conversation.demonstrate(Advice(action, "At random."))
                session.step(action)
    return rounds


def compare_rollouts(policy: Policy, rounds: Rounds) -> tuple[Timing, list[float], list[Row]]:
    """Also gives each side's peak memory, and Ratchet's replies as rows, episode by episode."""
    sampler, peaks = TorchSampler(policy), []

    def padded(requests: Sequence[Request]) -> list[Tokens]:
        # The usual autocast, which keeps its copies of the weights from one token to the next.
        with torch.autocast(policy.device.type, torch.bfloat16, enabled=policy.bfloat16):
            return generate(policy.model, policy.codec, requests)

    def timed(sample: Callable[[Sequence[Request]], list[Tokens]]) -> tuple[Side, list[Tokens]]:
        side = Side()
        sample([Request(0, rounds[0][0].prompt, None, 2, 0)])
        sampler.reset()
        # Replies come back as lists, so the device has finished when the clock stops.
        with _noting_peak(policy.device, peaks), side.timed():
            replies = [reply for requests in rounds for reply in sample(requests)]
        sampler.reset()
        side.count(tokens=sum(map(len, replies)))
        return side, replies

    ours, replies = timed(lambda requests: [reply.tokens for reply in sampler.sample(requests, 1.0)])
    theirs, _ = timed(padded)
    asked = zip((request for requests in rounds for request in requests), replies, strict=True)
    rows = [_row(request.prompt, reply) for request, reply in sorted(asked, key=lambda pair: pair[0].slot)]
    return Timing("rollout", "sample", ours, theirs, tolerance=0.05), peaks, rows


def _row(prompt: Tokens, reply: Tokens) -> Row:
    count, positions = len(reply), tuple(range(len(prompt), len(prompt) + len(reply)))
    return Row(prompt + reply, 1.0, positions, (None,) * count, (0.0,) * count, (0,) * count)


def compare_updates(policy: Policy, rows: Sequence[Row]) -> tuple[Timing, list[float]]:
    """Both sides have micro-batches of the same size, and both or neither compute their layers twice."""
    peaks: list[float] = []
    with _noting_peak(policy.device, peaks):
        ours = timed_update(TorchLearner(policy), rows)
    if policy.settings.gradient_checkpointing:
        policy.model.gradient_checkpointing_enable({"use_reentrant": False})
        policy.model.train()
    rows_at_once = max(policy.settings.microbatch_tokens // max(len(row.tokens) for row in rows), 1)
    with _noting_peak(policy.device, peaks):
        theirs = timed_update(PaddedLearner(policy.model, rows_at_once, policy.bfloat16), rows)
    for side in (ours, theirs):
        side.count(tokens=sum(len(row.tokens) for row in rows))
    return Timing("update", "sample", ours, theirs, tolerance=0.1 if policy.bfloat16 else 1e-3), peaks


@contextmanager
def _noting_peak(device: torch.device, peaks: list[float]) -> Iterator[None]:
    """In GB, on CUDA alone."""
    if device.type == "cuda":
        gc.collect()
        torch.cuda.reset_peak_memory_stats(device)
    yield
    if device.type == "cuda":
        peaks.append(torch.cuda.max_memory_allocated(device) / (1 << 30))
