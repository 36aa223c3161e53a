"""Scores a policy on how likely it finds the recorded replies of held-out conversations."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice

from ratchet.common.errors import RatchetError
from ratchet.envs.base import Environment, Task
from ratchet.training.demonstrations import record
from ratchet.training.imitation import demonstration_rows
from ratchet.training.rollout import PromptedPolicy


def recorded_log_probs(
    agent: PromptedPolicy, env: Environment, tasks: Iterable[Task], skills_for: Callable[[Task], Iterable[str]]
) -> Iterator[tuple[Task, list[float]]]:
    """Yield each task with the log-probability of each token of its replies, unless the model cannot say them."""
    if not agent.score:
        raise RatchetError("Conversations are measured by their loss, which an endpoint does not give.")
    recordings = ((task, one) for task in tasks if (one := record(env, task)))
    rows = {
        task: demonstration_rows(agent.codec, agent.prompt, env, task, one, tuple(skills_for(task)))
        for task, one in recordings
    }
    if not any(rows.values()):
        raise RatchetError(
            "None of the held-out conversations can be written in the model's chat template and within its context."
        )
    scores = iter(agent.score(list(chain(*rows.values()))))
    return ((task, list(chain(*islice(scores, len(own))))) for task, own in rows.items() if own)
