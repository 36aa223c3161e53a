"""The model, the games and the sizes that the check works with."""

import gc
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, Qwen2Config

from ratchet.bench.workload import seed_skills
from ratchet.common.seeds import derive_seed, generator
from ratchet.config.layers import read_settings
from ratchet.config.loading import profile_file, resolve
from ratchet.config.schema import Config
from ratchet.envs.alfworld.env import Alfworld, AlfworldSettings
from ratchet.envs.base import Advice
from ratchet.envs.data import DataFolder
from ratchet.methods.backbone.grpo import GrpoSettings
from ratchet.models.devices import pick_device, uses_bfloat16
from ratchet.models.pocket.architecture import train_tokenizer
from ratchet.models.policy import Policy, add_adapter
from ratchet.prompts.codec import Codec, Tokens
from ratchet.prompts.conversation import Conversation
from ratchet.prompts.settings import PromptSettings
from ratchet.prompts.text_recorder import TextRecorder
from ratchet.training.imitation import target_count
from ratchet.training.ports import Request
from ratchet.training.samples import ClippedRatio, Entropy, ReferenceKL, Row, Sample, Term, text_row

Record = dict[str, Any]
"""One line of the output. If it has `passed`, that counts towards the verdict."""
Rounds = Sequence[Sequence[Request]]
"""For each turn, the request of every episode."""

_QWEN_1_5B = {
    "hidden_size": 1536,
    "intermediate_size": 8960,
    "num_hidden_layers": 28,
    "num_attention_heads": 12,
    "num_key_value_heads": 2,
    "vocab_size": 151_936,
}
_TOY = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "vocab_size": 2048,
}


@dataclass(frozen=True)
class Batch:
    tasks: int
    group_size: int
    turns: int
    reply_tokens: int


@dataclass(frozen=True)
class Subject:
    """A randomly initialised model of Qwen2.5-1.5B's shape, with the settings of the profile `gpu`."""

    games: DataFolder
    scratch: Path
    device: str
    in_full: bool
    is_toy: bool

    def config(self, in_full: bool, layers: int | None = None, **changes: object) -> Config:
        """`changes` are settings of the model."""
        shape: dict[str, Any] = _QWEN_1_5B | (_TOY if self.is_toy else {"num_hidden_layers": layers} if layers else {})
        Qwen2Config(**shape, tie_word_embeddings=True).save_pretrained(folder := self.scratch / f"layers-{layers}")
        model = read_settings(profile_file(self.scratch, "gpu"))["model"] | {"name": str(folder), "device": self.device}
        model |= {"lora": None} if in_full else {}
        small = {"sampler_width": 4, "microbatch_tokens": 2048} if self.is_toy else {}
        layer = {"model": model | small | changes, "stages": [{"env": "alfworld"}]}
        return resolve(layer | ({"prompt": {"max_prompt_tokens": 64}} if self.is_toy else {}), self.scratch)

    def policy(self, config: Config) -> Policy:
        """The same settings always give the same weights. An adapter is not zero, as it would be when new."""
        settings, shape = config.model, Qwen2Config.from_pretrained(config.model.name)
        shape.eos_token_id = self._tokenizer.eos_token_id
        release_memory()
        torch.manual_seed(0)
        with pick_device(settings.device):
            model = AutoModelForCausalLM.from_config(shape, dtype=torch.bfloat16)
        model = model if settings.lora and uses_bfloat16(settings) else model.float()
        if settings.lora:
            model = add_adapter(model, settings, seed=0)
            for name, weight in model.named_parameters():
                if "lora_B" in name:
                    torch.nn.init.normal_(weight, std=0.02)
        return Policy(model, self._tokenizer, settings)

    def rounds(self, codec: Codec, batch: Batch) -> Rounds:
        """`window` prompts with skills, along random walks. A random model's replies would never leave the start."""
        rounds: list[list[Request]] = [[] for _ in range(batch.turns)]
        tasks = [task for task in self.env.tasks("train")[: batch.tasks] for _ in range(batch.group_size)]
        for slot, task in enumerate(tasks):
            with self.env.start(task) as session:
                conversation = Conversation(
                    codec, PromptSettings(), self.env, session.goal, seed_skills(self.env, task)
                )
                for turn, requests in enumerate(rounds):
                    if session.observation.done:
                        break
                    prompt = conversation.prompt(session.observation)
                    requests.append(Request(slot, prompt.tokens, None, batch.reply_tokens, derive_seed(slot, turn)))
                    action = generator(slot, turn).choice(session.observation.actions)
                    conversation.demonstrate(Advice(action, "At random."))
                    session.step(action)
        return rounds

    @cached_property
    def env(self) -> Alfworld:
        return Alfworld(AlfworldSettings(), self.games)

    @cached_property
    def _tokenizer(self) -> Any:
        """It is made from the prompts, so that they have about a token a word, as with Qwen's own."""
        self.rounds(recorder := TextRecorder(), Batch(2, 1, 2, 1) if self.is_toy else Batch(64, 1, 12, 1))
        return train_tokenizer(recorder.texts, _TOY["vocab_size"])


def rows_of_replies(rounds: Rounds, replies: Sequence[Tokens]) -> list[Row]:
    """`replies` answer the rounds' requests in order."""
    requests = (request for requests in rounds for request in requests)
    return [text_row(request.prompt, reply) for request, reply in zip(requests, replies, strict=True)]


def grpo_samples(rows: Sequence[Row]) -> list[Sample]:
    """Give the rows the terms that GRPO has by default, with advantages of 1 and −1 in turn."""
    settings, count, samples = GrpoSettings(), target_count(rows), []
    for number, row in enumerate(rows):
        ones = [1.0] * len(row.positions)
        terms = (
            Term("policy", ClippedRatio(0.8, 1.2, 3), ones, count, advantages=[(-1.0) ** number] * len(ones)),
            Term("kl", ReferenceKL(), ones, count, settings.kl),
            Term("entropy", Entropy(), ones, count, -settings.entropy),
        )
        samples.append(Sample(row, terms))
    return samples


def release_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()
