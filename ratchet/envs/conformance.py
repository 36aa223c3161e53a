"""Checks that an environment keeps the promises on which training and evaluation rely."""

from collections.abc import Iterator
from contextlib import closing
from itertools import combinations

from ratchet.common.errors import InvalidOutcomeError
from ratchet.common.seeds import generator
from ratchet.envs.base import (
    SPLITS,
    Environment,
    Observation,
    Split,
    Task,
    checked_observation,
    checked_reward,
    opening_digest,
)
from ratchet.envs.gym import GymSettings

TASKS_PER_SPLIT = 3
COMPARED_TASKS = 200
STEPS = 12
NONSENSE = "nonsense <&> 'text'"


def conformance_problems(env: Environment) -> list[str]:
    """List what is wrong with the environment. Its own exceptions are left to propagate, with their tracebacks."""
    if problems := list(_task_problems(env)):
        return problems
    first_seen: dict[str, str] = {}
    for task in (task for split in SPLITS for task in env.tasks(split)[:TASKS_PER_SPLIT]):
        for problem in _episode_problems(env, task):
            first_seen.setdefault(problem, task.id)
    if not (first_seen or env.is_built_in):
        for task in env.tasks("train")[:TASKS_PER_SPLIT]:
            for problem in _expert_problems(env, task):
                first_seen.setdefault(problem, task.id)
    return [f"task {task!r}: {problem}" for problem, task in first_seen.items()]


def overlap_warnings(env: Environment) -> Iterator[str]:
    """Warn of tasks in different splits that start alike. It is no error, since they may differ in hidden state."""
    # A chat environment keeps its own splits apart.
    if env.is_built_in or env.is_chat:
        return

    def openings(split: Split) -> Iterator[int]:
        for task in env.tasks(split)[:COMPARED_TASKS]:
            with env.start(task) as session:
                yield opening_digest(session)

    seen = {split: list(openings(split)) for split in SPLITS}
    # An author who lists the splits and starts every task alike has hidden the difference on purpose.
    if len(set().union(*seen.values())) == 1 and not isinstance(env.settings, GymSettings):
        return
    shared = [
        f"{count} of {len(seen[second])} {second} tasks start like a {first} task"
        for first, second in combinations(SPLITS, 2)
        if (count := sum(opening in seen[first] for opening in seen[second]))
    ]
    if shared:
        yield (
            f"the splits overlap in what a player sees: {'; '.join(shared)}. Unless these tasks differ in hidden "
            "state, they are not held out."
        )


def _task_problems(env: Environment) -> Iterator[str]:
    tasks = {split: list(env.all_tasks(split)) for split in SPLITS}
    if not all(isinstance(task, Task) and isinstance(task.id, str) for part in tasks.values() for task in part):
        yield "all_tasks must give Task objects whose ids are strings"
        return
    if not tasks["test"]:
        yield "the test split is empty"
    for split, part in tasks.items():
        if len({task.id for task in part}) < len(part):
            yield f"ids repeat within the {split} split"
        if list(env.all_tasks(split)) != part:
            yield f"the {split} split changes from call to call"
    for first, second in combinations(SPLITS, 2):
        if shared := {task.id for task in tasks[first]} & {task.id for task in tasks[second]}:
            yield f"task {min(shared)!r} is in both the {first} and the {second} split"


def _episode_problems(env: Environment, task: Task) -> Iterator[str]:
    rng = generator("conformance", task.id)
    actions: list[str] = []
    with closing(env.start(task)) as session:
        goal, seen = getattr(session, "goal", None), [getattr(session, "observation", None)]
        if not isinstance(goal, str) or not isinstance(seen[0], Observation):
            yield "a new session must have a `goal` string and an `observation` that is an Observation"
            return
        if seen[0].done:
            yield "the episode is over before it starts"
        while len(actions) < STEPS and not session.observation.done:
            choices = [] if env.free_actions else list(env.full_wording.choices(goal, session.observation).values())
            if not (choices or env.free_actions):
                yield "it offers no actions, and does not set `free_actions = True`"
            # A policy that writes its own actions can say anything.
            actions.append(rng.choice(choices) if choices and len(actions) != 1 else NONSENSE)
            seen.append(session.step(actions[-1]))
            if not isinstance(seen[-1], Observation) or seen[-1] != session.observation:
                yield "step must return an Observation, and also set `self.observation` to it"
                return
            yield from _observation_problems(env, session.observation)
        if not env.is_built_in:
            session.every_action()
    if NONSENSE not in actions:
        with env.start(task) as session:
            session.step(NONSENSE)
    yield from _repeatability_problems(env, task, actions, [observation.text for observation in seen if observation])


def _expert_problems(env: Environment, task: Task) -> Iterator[str]:
    """Random actions seldom win, so the expert is followed to a win. The other optional methods are called too."""
    expert, history = env.expert(task), list[tuple[Observation, str]]()
    with env.start(task) as session:
        while expert and not session.observation.done and len(history) < env.settings.max_turns:
            if (advice := expert.advise(session.goal, history, session.observation)) is None:
                break
            history.append((session.observation, advice.action))
            yield from _observation_problems(env, session.step(advice.action))
        env.progress(task, session.goal, [*(observation for observation, _ in history), session.observation])
        env.reportable(session.goal)
    for method in (env.hints, env.skill_types, env.subset):
        method(task)


def _observation_problems(env: Environment, observation: Observation) -> Iterator[str]:
    if not all(isinstance(text, str) for text in (observation.text, *observation.actions)):
        yield "an observation's text and actions must be strings"
    if observation.success and not observation.done:
        yield "a successful episode must also be done"
    try:
        checked_reward(env.reward(checked_observation(observation)))
    except InvalidOutcomeError as error:
        yield str(error)


def _repeatability_problems(env: Environment, task: Task, actions: list[str], texts: list[str]) -> Iterator[str]:
    env.forget()
    with env.start(task) as session:
        if [session.observation.text, *(session.step(action).text for action in actions)] != texts:
            yield "the same actions gave other observations the second time; seed any randomness from the task"
            return
    if env.lanes != 1:
        env.forget()
        with env.start(task) as first, env.start(task) as second:
            together = [(first.step(action).text, second.step(action).text) for action in actions]
        if together != [(text, text) for text in texts[1:]]:
            yield "two sessions at once disturb each other; keep an episode's state in its session, or set `lanes = 1`"
