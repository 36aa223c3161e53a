"""Whole GRPO iterations, by Ratchet's loop and by TRL, with the same model, games, prompts and replies."""

from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from ratchet.bench.timing import Side, Timing, median_timing
from ratchet.bench.trl_peer import train_with_trl
from ratchet.bench.workload import POCKET_PROMPT, Workload
from ratchet.config.model import LoraSettings, ModelSettings
from ratchet.episodes import Episode
from ratchet.methods.backbone.grpo import GrpoSettings
from ratchet.models.learning.learner import TorchLearner
from ratchet.models.policy import Policy
from ratchet.models.sampling.sampler import TorchSampler
from ratchet.training.imitation import target_count
from ratchet.training.loop import run_step
from ratchet.training.rollout import PromptedPolicy
from ratchet.training.settings import TrainSettings
from ratchet.training.stage import Kind, Stage, Step

# With an entropy term every row has a gradient, so Ratchet leaves out none that TRL trains on.
_GRPO = GrpoSettings(kl=0, entropy=0.001)


@dataclass(frozen=True)
class Contender:
    title: str
    source: Path | str
    tasks: int
    turns: int
    lora: LoraSettings | None = None

    def load(self) -> Policy:
        return Policy.load(self.source, ModelSettings(device="cpu", lora=self.lora))


def iteration_vs_trl(workload: Workload) -> Timing:
    # The official engine gets a process for each episode, as in ALFWorld's own batched environment.
    episodes = workload.size.tasks * workload.size.group_size
    return _compare(workload, _pocket(workload), 1, engine="official", simulators=episodes)


def trainer_vs_trl(workload: Workload) -> Timing:
    return _compare(workload, _pocket(workload), workload.size.iterations)


def pretrained_vs_trl(workload: Workload) -> Timing:
    """Return the lower of two ratios: for a model that is trained in full, and for a larger one with LoRA."""
    size = workload.size
    adapted = workload.source_of(size.lora_model)
    contenders = [
        Contender(f"{size.full_model} in full", workload.source_of(size.full_model), size.tasks, size.turns),
        Contender(f"{size.lora_model} with LoRA", adapted, size.lora_tasks, size.lora_turns, LoraSettings()),
    ]
    timings = [_compare(workload, contender, size.iterations) for contender in contenders]
    lower, higher = sorted(timings, key=lambda timing: timing.speedup)
    other = f"{higher.speedup:.1f}× ({higher.ours.seconds:.3g} s against {higher.theirs.seconds:.3g} s)"
    return replace(lower, measured=f"{lower.measured}. The ratio was {other} for {higher.measured}")


def _pocket(workload: Workload) -> Contender:
    return Contender("the pocket model", workload.pocket_folder, workload.size.tasks, workload.size.turns)


class _WorkCounter(Kind):
    def __init__(self) -> None:
        self.side, self.played = Side(), list[list[Episode]]()

    def after_step(self, stage: Stage, step: Step) -> None:
        episodes = [episode for group in step.sampled for episode in group.episodes]
        self.played.append(episodes)
        turns = [turn for episode in episodes for turn in episode.turns]
        self.side.count(
            episodes=len(episodes),
            turns=len(turns),
            engine_steps=sum(turn.action is not None for turn in turns),
            trained_tokens=target_count([sample.row for sample in step.samples]),
        )


def _compare(workload: Workload, contender: Contender, iterations: int, **engine: object) -> Timing:
    """Return the iteration with the median ratio. Each side first warms up on episodes of one turn."""
    size, counter, policy = workload.size, _WorkCounter(), contender.load()
    stage = Stage(
        name="bench",
        seed=0,
        settings=TrainSettings(tasks=contender.tasks, group_size=size.group_size),
        env_name="alfworld",
        env=workload.alfworld(max_turns=contender.turns),
        agent=PromptedPolicy(policy.codec, TorchSampler(policy), POCKET_PROMPT),
        learner=TorchLearner(policy),
        demonstrations={},
        kinds=[_GRPO.build(), counter],
        cache=workload.scratch,
    )
    run_step([replace(stage, env=workload.alfworld(max_turns=1))], 0)
    ours = [Side() for _ in range(iterations)]
    for number, counter.side in enumerate(ours, start=1):
        with counter.side.timed():
            run_step([stage], number)
    with closing(workload.alfworld(max_turns=contender.turns, **engine)) as env:
        theirs = train_with_trl(contender.load(), workload.scratch, env, counter.played, stage.settings, _GRPO)
    measured = (
        f"a GRPO iteration of {contender.tasks} games × {size.group_size} episodes of up to {contender.turns} turns "
        f"with free decoding, as the median of {iterations}, on {contender.title}"
    )
    pairs = zip(ours, theirs, strict=True)
    return median_timing([Timing(measured, workload.data.origin, *sides) for sides in pairs])
