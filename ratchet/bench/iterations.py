"""Whole GRPO iterations, by Ratchet's loop and by TRL, with the same model, games, prompts and random draws."""

from contextlib import closing

from ratchet.bench.timing import Side, Timing
from ratchet.bench.trl_peer import train_with_trl
from ratchet.bench.workload import POCKET_PROMPT, Workload
from ratchet.config.model import ModelSettings
from ratchet.methods.backbone.grpo import GrpoSettings
from ratchet.models.learning.learner import TorchLearner
from ratchet.models.policy import Policy
from ratchet.models.sampling.sampler import TorchSampler
from ratchet.training.imitation import target_count
from ratchet.training.loop import run_step
from ratchet.training.rollout import Play, PromptedPolicy
from ratchet.training.settings import TrainSettings
from ratchet.training.stage import Kind, Stage, Step

# With an entropy term every row has a gradient, so Ratchet leaves out none that TRL trains on.
_GRPO = GrpoSettings(kl=0, entropy=0.001)


def iteration_vs_trl(workload: Workload) -> Timing:
    # The official engine gets a process for each episode, as in ALFWorld's own batched environment.
    episodes = workload.size.tasks * workload.size.group_size
    return _compare(workload, 1, engine="official", simulators=episodes)


def trainer_vs_trl(workload: Workload) -> Timing:
    return _compare(workload, workload.size.iterations)


class _WorkCounter(Kind):
    def __init__(self) -> None:
        self.side = Side()

    def after_step(self, stage: Stage, step: Step) -> None:
        episodes = [episode for group in step.sampled for episode in group.episodes]
        turns = [turn for episode in episodes for turn in episode.turns]
        self.side.count(
            episodes=len(episodes),
            turns=len(turns),
            engine_steps=sum(turn.action is not None for turn in turns),
            trained_tokens=target_count([sample.row for sample in step.samples]),
        )


class _StageWithPlays(Stage):
    def plays_of(self, number: int) -> list[Play]:
        return self._plays(step := Step(number), self.tasks(step))


def _compare(workload: Workload, iterations: int, **engine: object) -> Timing:
    size, counter = workload.size, _WorkCounter()
    policy = Policy.load(workload.pocket_folder, ModelSettings(device="cpu"))
    stage = _StageWithPlays(
        name="bench",
        seed=0,
        settings=TrainSettings(tasks=size.tasks, group_size=size.group_size),
        env_name="alfworld",
        env=workload.alfworld(max_turns=size.turns),
        agent=PromptedPolicy(policy.codec, TorchSampler(policy), POCKET_PROMPT),
        learner=TorchLearner(policy),
        demonstrations={},
        kinds=[_GRPO.build(), counter],
        cache=workload.scratch,
    )
    run_step([stage], 0)
    ours = counter.side = Side()
    with ours.timed():
        for number in range(1, iterations + 1):
            run_step([stage], number)
    with closing(workload.alfworld(max_turns=size.turns, **engine)) as env:
        plays = [stage.plays_of(number) for number in range(iterations + 1)]
        theirs = train_with_trl(workload, env, plays, stage.settings, _GRPO)
    measured = (
        f"{iterations} × a GRPO iteration of {size.tasks} games × {size.group_size} episodes of up to {size.turns} "
        f"turns, on a pocket model of {policy.model.num_parameters():,} parameters with free decoding"
    )
    # Rounding can change a sampled token, and the two sides then play that episode differently.
    return Timing(measured, workload.data.origin, ours, theirs, tolerance=0.05)
