"""A short learning curve of GRPO with TSRL on sample ALFWorld, with the test games played before and after it."""

from collections.abc import Iterator

from ratchet.bench.gpu.subject import Record, Subject
from ratchet.config.model import POCKET, LoraSettings, ModelSettings, PocketSettings
from ratchet.envs.alfworld.env import Alfworld, AlfworldSettings
from ratchet.methods.settings import MethodSettings
from ratchet.models.learning.learner import TorchLearner
from ratchet.models.pocket.pretraining import build_base, lessons
from ratchet.models.policy import Policy
from ratchet.models.sampling.sampler import TorchSampler
from ratchet.prompts.settings import PromptSettings
from ratchet.training import demonstrations
from ratchet.training.evaluation import evaluate
from ratchet.training.loop import run_step
from ratchet.training.rollout import PromptedPolicy
from ratchet.training.settings import TrainSettings
from ratchet.training.stage import Stage

_SHOWN = ("success", "invalid_rate", "loss/total", "speed/seconds")


def check_curve(subject: Subject, model: str, steps: int) -> Iterator[Record]:
    stage = _stage(subject, model, steps)

    def tested() -> float:
        return evaluate(stage.agent, stage.env, "test", 0.4, 0, stage.skills_for).success

    before = tested()
    for number in range(steps):
        metrics = run_step([stage], number)
        yield {"step": number + 1} | {name: metrics[name] for name in _SHOWN}
    after = tested()
    yield {"test_before": before, "test_after": after} | ({} if subject.is_toy else {"passed": after > before})


def _stage(subject: Subject, model: str, steps: int) -> Stage:
    games, tasks, group_size, turns = (4, 2, 2, 8) if subject.is_toy else (400, 8, 8, 30)
    env = Alfworld(AlfworldSettings(max_turns=turns, train_tasks=games, evaluation_tasks=games // 4), subject.games)
    known = demonstrations.collect(env)
    if model == POCKET:
        prompt = PromptSettings(context="transcript", actions="choice", wording="brief", max_reply_tokens=48)
        pocket = PocketSettings(width=32) if subject.is_toy else PocketSettings(layers=6, width=384, heads=6)
        course = lessons("alfworld", env, known, games, seed=0)
        policy, rate = build_base([course], ModelSettings(device=subject.device, pocket=pocket), prompt, 0), 2e-4
    else:
        prompt = PromptSettings(max_reply_tokens=4 if subject.is_toy else 64)
        settings = ModelSettings(
            device=subject.device, lora=None if subject.in_full else LoraSettings(rank=32, alpha=64)
        )
        policy, rate = Policy.load(model, settings), 1e-5 if subject.in_full else 1e-4
    return Stage(
        name="alfworld",
        seed=0,
        settings=TrainSettings(steps=steps, tasks=tasks, group_size=group_size, learning_rate=rate),
        env_name="alfworld",
        env=env,
        agent=PromptedPolicy(policy.codec, TorchSampler(policy), prompt),
        learner=TorchLearner(policy),
        demonstrations={one.task: one for one in known},
        kinds=MethodSettings().build(),
        cache=subject.scratch,
    )
