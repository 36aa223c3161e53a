"""Plays the same actions on the fast and the official engine, and compares everything that a player sees."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from ratchet.common.seeds import generator
from ratchet.envs.base import Environment, History, Observation, Task

RANDOM_STEPS = 25
INVALID_SHARE = 0.12
_Walker = Callable[[str, History, Observation], str | None]


@dataclass
class EngineComparison:
    verbs: Counter[str] = field(default_factory=Counter)
    """The steps compared for each verb. Commands that were not admissible count as `invalid`."""
    wins: int = 0
    differences: list[str] = field(default_factory=list)


def compare_game(fast: Environment, official: Environment, task: Task) -> EngineComparison:
    """Compare the two engines on one walk by the expert and one random walk through the task's game."""
    result, expert, rng = EngineComparison(), fast.expert(task), generator("engine comparison", task.id)

    def advised(goal: str, history: History, observation: Observation) -> str | None:
        advice = expert.advise(goal, history, observation) if expert and len(history) < 50 else None
        return advice.action if advice else None

    def wandering(goal: str, history: History, observation: Observation) -> str | None:
        return _random_action(history, observation, rng) if len(history) < RANDOM_STEPS else None

    for walker in (advised, wandering):
        _walk(fast, official, task, walker, result)
    return result


def _walk(fast: Environment, official: Environment, task: Task, walker: _Walker, result: EngineComparison) -> None:
    history: list[tuple[Observation, str]] = []
    with fast.start(task) as ours, official.start(task) as theirs:
        while (ours.goal, ours.observation) == (theirs.goal, theirs.observation):
            action = None if ours.observation.done else walker(ours.goal, history, ours.observation)
            if action is None:
                result.wins += ours.observation.success
                return
            result.verbs[action.split()[0] if action.strip() in ours.observation.actions else "invalid"] += 1
            history.append((ours.observation, action))
            ours.step(action)
            theirs.step(action)
        result.differences.append(
            f"{task.id} after {[action for _, action in history]}:\n"
            f"  fast: {ours.observation}\n  official: {theirs.observation}"
        )


def _random_action(history: History, observation: Observation, rng: random.Random) -> str:
    if rng.random() < INVALID_SHARE:
        earlier = rng.choice(rng.choice(history)[0].actions) if history else "take apple 1 from fridge 1"
        admissible = rng.choice(observation.actions)
        return rng.choice([earlier, admissible.upper(), f" {admissible} ", f"{admissible} 9", "dance", ""])
    by_verb = defaultdict(list)
    for action in observation.actions:
        by_verb[action.split()[0]].append(action)
    # The verb is drawn first, and those that are seldom on offer are preferred, or nearly every step would be `go`.
    weights = {"help": 0.1, "look": 0.3, "inventory": 0.3, "move": 0.4, "put": 0.4, "close": 0.5, "examine": 1.0}
    [verb] = rng.choices(list(by_verb), [weights.get(verb, 2.0) for verb in by_verb])
    return rng.choice(by_verb[verb])
