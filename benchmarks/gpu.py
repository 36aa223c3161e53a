"""Throughput and peak memory at Qwen2.5-1.5B's shape, and a short learning curve on sample ALFWorld.

python -m benchmarks.gpu [--only throughput|curve] [--full] [--model NAME] [--steps 30] [--toy]
It needs torch, transformers and peft, and none of Prefect, MLflow or DVC. It downloads only what --model names.
"""

import argparse
import json
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from transformers.utils import logging

from benchmarks.gpu_throughput import (
    QWEN_1_5B,
    Batch,
    compare_rollouts,
    compare_updates,
    random_policy,
    recorded_rounds,
)
from ratchet.bench.timing import Timing
from ratchet.config.model import POCKET, LoraSettings, ModelSettings, PocketSettings
from ratchet.envs.alfworld.env import Alfworld, AlfworldSettings
from ratchet.envs.alfworld.sample import write_sample
from ratchet.envs.data import DataFolder
from ratchet.methods.settings import MethodSettings
from ratchet.models.learning.learner import TorchLearner
from ratchet.models.pocket.pretraining import build_base, lessons
from ratchet.models.policy import Policy, pick_device
from ratchet.models.sampling.sampler import TorchSampler
from ratchet.prompts.settings import PromptSettings
from ratchet.storage.store import Store
from ratchet.training import demonstrations
from ratchet.training.evaluation import evaluate
from ratchet.training.loop import run_step
from ratchet.training.rollout import PromptedPolicy
from ratchet.training.settings import TrainSettings
from ratchet.training.stage import Stage

LORA = LoraSettings(rank=32, alpha=64)
_TOY_SHAPE = QWEN_1_5B | {"hidden_size": 48, "intermediate_size": 64, "num_hidden_layers": 2, "vocab_size": 2048}
Record = dict[str, object]


def throughput(data: DataFolder, given: argparse.Namespace) -> Iterator[Record]:
    env, batch = Alfworld(AlfworldSettings(), data), Batch(1, 2, 2, 3, 4) if given.toy else Batch(8, 8, 6, 64, 192)
    lora = None if given.full else LORA
    settings = ModelSettings(device=given.device, lora=lora, gradient_checkpointing=True)
    policy = random_policy(env, batch, _TOY_SHAPE if given.toy else QWEN_1_5B, settings)
    model = {"parameters": policy.model.num_parameters(), "lora": bool(lora), "bfloat16": policy.bfloat16}
    timing, peaks, rows = compare_rollouts(policy, recorded_rounds(env, policy.codec, batch))
    yield _rates(timing, peaks) | model
    yield _rates(*compare_updates(policy, rows[: batch.update_rows])) | model


def _rates(timing: Timing, peaks: Sequence[float]) -> Record:
    return {
        "part": timing.measured,
        "speedup": timing.speedup,
        "tokens_per_second": timing.ours.work["tokens"] / timing.ours.seconds,
        "padded_tokens_per_second": timing.theirs.work["tokens"] / timing.theirs.seconds,
    } | dict(zip(("peak_gb", "padded_peak_gb"), peaks, strict=False))


def curve(data: DataFolder, given: argparse.Namespace) -> Iterator[Record]:
    """GRPO with TSRL. The test games are played before and after it."""
    games, tasks, group_size = (4, 2, 2) if given.toy else (400, 8, 8)
    env = Alfworld(
        AlfworldSettings(max_turns=8 if given.toy else 30, train_tasks=games, evaluation_tasks=games // 4), data
    )
    known = demonstrations.collect(env)
    if given.model == POCKET:
        prompt = PromptSettings(context="transcript", actions="choice", wording="brief", max_reply_tokens=48)
        pocket = PocketSettings(width=32) if given.toy else PocketSettings(layers=6, width=384, heads=6)
        course = lessons("alfworld", env, known, games, seed=0)
        policy, rate = build_base([course], ModelSettings(device=given.device, pocket=pocket), prompt, 0), 2e-4
    else:
        prompt = PromptSettings(max_reply_tokens=4 if given.toy else 64)
        policy, rate = Policy.load(given.model, ModelSettings(device=given.device, lora=LORA)), 1e-4
    stage = Stage(
        name="alfworld",
        seed=0,
        settings=TrainSettings(steps=given.steps, tasks=tasks, group_size=group_size, learning_rate=rate),
        env_name="alfworld",
        env=env,
        agent=PromptedPolicy(policy.codec, TorchSampler(policy), prompt),
        learner=TorchLearner(policy),
        demonstrations={one.task: one for one in known},
        kinds=MethodSettings().build(),
        cache=data.store.root,
    )

    def tested(step: int) -> Record:
        success = evaluate(stage.agent, env, "test", 0.4, 0, stage.skills_for).success
        return {"part": "test", "step": step, "success": success, "parameters": policy.model.num_parameters()}

    yield tested(0)
    for number in range(given.steps):
        metrics = run_step([stage], number)
        shown = {name: metrics[name] for name in ("success", "invalid_rate", "loss/total", "speed/seconds")}
        yield {"part": "curve", "step": number + 1} | shown
    yield tested(given.steps)


def main(arguments: Sequence[str] | None = None) -> None:
    parts = {"throughput": throughput, "curve": curve}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--full", action="store_true", help="Time full training, in place of LoRA.")
    parser.add_argument("--model", default=POCKET, help="For the curve. By default, a pocket model of 9 M parameters.")
    parser.add_argument("--steps", type=int, default=30, help="Of the curve.")
    parser.add_argument("--games", type=Path, help="Sample games that are written already.")
    parser.add_argument("--toy", action="store_true", help="At a size that a CPU takes in seconds.")
    given = parser.parse_args(arguments)
    device = pick_device(given.device)
    if device.type == "cpu" and not given.toy and given.only != "curve":
        parser.error("throughput at this size needs a GPU. Try --toy, or --only curve.")
    logging.disable_progress_bar()
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    print(json.dumps({"part": "machine", "device": name, "torch": torch.__version__}))
    with tempfile.TemporaryDirectory() as scratch:
        games = given.games or Path(scratch, "games")
        if not given.games:
            write_sample(games)
        for part in [given.only] if given.only else parts:
            for record in parts[part](DataFolder(games, "sample", Store(Path(scratch, "store"))), given):
                print(json.dumps(record), flush=True)


if __name__ == "__main__":
    main()
