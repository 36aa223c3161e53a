"""Episodes as readable text, for reports and traces."""

from collections.abc import Sequence
from itertools import zip_longest
from os.path import commonprefix

from pydantic import BaseModel

from ratchet.envs.base import Environment
from ratchet.episodes import Episode
from ratchet.prompts.codec import Codec


class Exchange(BaseModel):
    observation: str
    reply: str
    action: str | None
    prompt_kept: int = 0
    """Number of leading characters that the prompt shares with the previous turn's. `prompt_added` is the rest."""
    prompt_added: str = ""
    role: str | None = None
    advantage: float | None = None


class Transcript(BaseModel):
    task: str
    goal: str
    turns: list[Exchange]
    success: bool
    score: float
    last_observation: str = ""


def transcribe(
    codec: Codec, env: Environment, episode: Episode, roles: Sequence[str | None], advantages: Sequence[float] = ()
) -> Transcript:
    turns, before = [], ""
    for turn, role, advantage in zip_longest(episode.turns, roles, advantages):
        prompt = env.reportable(codec.decode(turn.prompt))
        kept = len(before if prompt.startswith(before) else commonprefix([before, prompt]))  # noqa: RUF071 (no paths)
        turns.append(
            Exchange(
                observation=env.reportable(turn.observation),
                reply=env.reportable(codec.decode(turn.reply.tokens)),
                action=turn.action and env.reportable(turn.action),
                prompt_kept=kept,
                prompt_added=prompt[kept:],
                role=role,
                advantage=advantage,
            )
        )
        before = prompt
    return Transcript(
        task=episode.task.id,
        goal=env.reportable(episode.goal),
        turns=turns,
        success=episode.success,
        score=episode.score,
        last_observation=env.reportable(episode.observations[-1].text),
    )
