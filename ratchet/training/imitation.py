"""Turns demonstrations into samples, by replaying them through the ordinary prompt builder."""

from collections.abc import Sequence

from ratchet.demonstrations import Demonstration
from ratchet.envs.base import Environment, Task
from ratchet.episodes import Reply, Turn
from ratchet.errors import EnvironmentFaultError, as_fault
from ratchet.prompts.choices import masks_along
from ratchet.prompts.codec import Codec
from ratchet.prompts.conversation import Conversation
from ratchet.prompts.settings import PromptSettings
from ratchet.training.samples import CrossEntropy, Row, Sample, Term, rows_of


def demonstration_rows(
    codec: Codec,
    settings: PromptSettings,
    env: Environment,
    task: Task,
    demonstration: Demonstration,
    skills: Sequence[str] = (),
) -> list[Row]:
    """No rows if the replay faults or does not win, or if the policy could not say one of the actions."""
    turns = []
    try:
        with as_fault():
            session = env.start(task)
        with session:
            conversation = Conversation(codec, settings, env, session.goal, skills)
            for advice in demonstration.steps():
                prompt = conversation.prompt(session.observation)
                tokens = conversation.demonstrate(advice)
                if tokens is None:
                    return []
                reply = Reply(
                    tokens, (0.0,) * len(tokens), masks_along(prompt.choices, tokens) if prompt.choices else None
                )
                turns.append(Turn(session.observation.text, prompt.tokens, reply, advice.action, prompt.truncated))
                with as_fault():
                    session.step(advice.action)
            return rows_of(turns, temperature=1.0) if session.observation.success else []
    except EnvironmentFaultError:
        return []


def target_count(rows: Sequence[Row]) -> int:
    return sum(len(row.positions) for row in rows)


def imitation_samples(rows: Sequence[Row], normaliser: float, coefficient: float = 1.0) -> list[Sample]:
    """One demonstration's mean negative log-likelihood, divided by `normaliser`."""
    count = target_count(rows)
    return [
        Sample(row, (Term("imitation", CrossEntropy(), [1 / count] * len(row.positions), normaliser, coefficient),))
        for row in rows
    ]
