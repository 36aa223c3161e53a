"""Asks how likely the policy would have been to play an episode, had its prompts held other skills."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from ratchet.episodes import Episode
from ratchet.prompts.chat import open_conversation
from ratchet.training.samples import Row, rows_of
from ratchet.training.stage import Stage

EPISODES_AT_ONCE = 64
"""Number of episodes whose rows are in memory together. With a window of context, each turn is a row."""


def log_likelihoods(stage: Stage, asked: Sequence[tuple[Episode, Sequence[str]]]) -> list[float]:
    """Return the log-probability of each episode's replies when the given skills are shown. No episode is played."""
    batches = (asked[first : first + EPISODES_AT_ONCE] for first in range(0, len(asked), EPISODES_AT_ONCE))
    return [likelihood for batch in batches for likelihood in _scored(stage, batch)]


def _scored(stage: Stage, asked: Sequence[tuple[Episode, Sequence[str]]]) -> list[float]:
    rows = [_rows_with(stage, episode, skills) for episode, skills in asked]
    every_row = [row for own in rows for row in own]
    scores = iter(stage.learner.score(every_row) if every_row else [])
    return [sum(map(sum, islice(scores, len(own)))) for own in rows]


def _rows_with(stage: Stage, episode: Episode, skills: Sequence[str]) -> list[Row]:
    conversation = open_conversation(stage.agent.codec, stage.agent.prompt, stage.env, episode.goal, skills)
    turns = []
    for turn, observation in zip(episode.turns, episode.observations, strict=False):
        turns.append(replace(turn, prompt=conversation.prompt(observation).tokens))
        conversation.hear(turn.reply.tokens)
    return rows_of(turns, stage.settings.temperature)
