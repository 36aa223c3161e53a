"""Builds the pocket model's base, which stands in for a pretrained LLM: it has imitated a little of everything."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice

from ratchet.common.seeds import generator, shuffled
from ratchet.config.model import ModelSettings
from ratchet.envs.base import Environment, Task
from ratchet.models.learning.learner import TorchLearner
from ratchet.models.pocket.architecture import new_pocket
from ratchet.models.policy import Policy
from ratchet.prompts.chat import open_conversation
from ratchet.prompts.settings import PromptSettings
from ratchet.prompts.text_recorder import TextRecorder
from ratchet.skills.bank import GENERAL
from ratchet.skills.seeding import shipped_skills
from ratchet.training.demonstrations import Demonstration
from ratchet.training.imitation import demonstration_rows, imitation_samples

# The share of episodes that show skills in the prompt, so that the base can read them later.
SKILL_SHARE = 0.75
# An audit leaves one skill out, which must not be a kind of prompt that the base has never met.
LEFT_OUT_SHARE = 0.15
TOKENIZER_EPISODES = 400


@dataclass(frozen=True)
class Lesson:
    env: Environment
    task: Task
    demonstration: Demonstration
    skills: tuple[str, ...]


def lessons(
    name: str, env: Environment, demonstrations: Sequence[Demonstration], count: int, seed: int
) -> list[Lesson]:
    tasks, rng = {task.id: task for task in env.all_tasks("train")}, generator(seed, "skills", name)
    shipped = shipped_skills(name)

    def advice(task: Task) -> tuple[str, ...]:
        types = {GENERAL, task.type, *env.skill_types(task)}
        lines = [*(skill.line(brief=True) for skill in shipped if skill.type in types), *env.hints(task)]
        return tuple(line for line in lines if rng.random() >= LEFT_OUT_SHARE)

    return [
        Lesson(env, tasks[chosen.task], chosen, advice(tasks[chosen.task]) if rng.random() < SKILL_SHARE else ())
        for chosen in islice(cycle(shuffled(demonstrations, seed, "base", name)), count)
    ]


def build_base(
    courses: Sequence[Sequence[Lesson]],
    settings: ModelSettings,
    prompt: PromptSettings,
    seed: int,
    on_episodes: Callable[[int], None] = lambda count: None,
) -> Policy:
    """`courses` has the lessons of each environment."""
    texts = (text for course in courses for lesson in course[:TOKENIZER_EPISODES] for text in _texts(lesson, prompt))
    policy = new_pocket(list(texts), settings, seed)
    learner = TorchLearner(policy)
    order = shuffled([lesson for course in courses for lesson in course], seed, "base")
    size = settings.pocket.batch_episodes
    for first in range(0, len(order), size):
        batch = order[first : first + size]
        rows = [
            demonstration_rows(policy.codec, prompt, one.env, one.task, one.demonstration, one.skills) for one in batch
        ]
        samples = [sample for episode in rows for sample in imitation_samples(episode, normaliser=len(batch))]
        learner.update([samples], settings.pocket.learning_rate * _rate_share((first + len(batch) / 2) / len(order)))
        on_episodes(len(batch))
    return policy


def _rate_share(progress: float) -> float:
    """Warm up, hold, and wind down, so that the base is the best that its episodes give."""
    return min(progress / 0.05, 1.0, (1 - progress) / 0.3)


def _texts(lesson: Lesson, prompt: PromptSettings) -> Iterator[str]:
    recorder = TextRecorder()
    with lesson.env.start(lesson.task) as session:
        conversation = open_conversation(recorder, prompt, lesson.env, session.goal, lesson.skills)
        for advice in lesson.demonstration.steps():
            conversation.prompt(session.observation)
            conversation.demonstrate(advice)
            session.step(advice.action)
    return iter(recorder.texts)
