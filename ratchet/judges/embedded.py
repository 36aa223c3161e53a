"""Ratchet's built-in judge, which needs no LLM: it labels actions by the progress that the environment reports."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from ratchet.envs.base import Environment, Observation, is_refusal
from ratchet.episodes import Episode
from ratchet.judges.roles import Role


class EmbeddedJudge:
    def __init__(self, discoveries: int) -> None:
        self._discoveries = discoveries

    def roles(self, env: Environment, episodes: Sequence[Episode]) -> list[Role]:
        return [role for one in episodes for role in _roles(env, one, self._discoveries)]

    def numbers(self, env: Environment, episodes: Sequence[Episode]) -> list[float]:
        return [number for one in episodes for number in _changes(env, one)]


def _endings(env: Environment, episode: Episode) -> list[bool]:
    """Whether each turn ends the episode. Running out of turns counts, or stalling would beat a wrong answer."""
    taken = len(episode.turns)
    is_over = episode.observations[-1].done or taken >= env.settings.max_turns
    return [is_over and number == taken - 1 for number in range(taken)]


def _roles(env: Environment, episode: Episode, discoveries: int) -> list[Role]:
    progress = env.progress(episode.task, episode.goal, episode.observations)
    roles: list[Role] = []
    best, seen = progress[0], {observation.text for observation in episode.observations[:1]}
    tried: set[tuple[str | None, str]] = set()
    for turn, (before, after), (was, now), ends in zip(
        episode.turns, pairwise(episode.observations), pairwise(progress), _endings(env, episode), strict=True
    ):
        if ends:
            roles.append("decisive" if after.success else "regression")
        elif now > best:
            roles.append("decisive")
            # After progress, there is a reason to go back to a place.
            best, tried = now, set()
        elif now > was:
            # Regaining lost progress earns nothing, or the policy would be rewarded for undoing and redoing it.
            roles.append("no_progress")
        elif now < was or _is_invalid(turn.action, before, after) or (turn.action, after.text) in tried:
            roles.append("regression")
        else:
            is_paid = after.text not in seen and roles.count("exploration") < discoveries
            roles.append("exploration" if is_paid else "no_progress")
        seen.add(after.text)
        tried.add((turn.action, after.text))
    return roles


def _is_invalid(action: str | None, before: Observation, after: Observation) -> bool:
    return action is None or (action not in before.actions and is_refusal(before, after))


def _changes(env: Environment, episode: Episode) -> Iterator[float]:
    """Yield each turn's change in progress, scaled and not clipped so that a loop sums to 0. An ending gives ±1."""
    progress = env.progress(episode.task, episode.goal, episode.observations)
    span = max(max(progress) - min(progress), 1)
    for after, (was, now), ends in zip(
        episode.observations[1:], pairwise(progress), _endings(env, episode), strict=True
    ):
        yield (1.0 if after.success else -1.0) if ends else (now - was) / span
