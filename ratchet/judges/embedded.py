"""Ratchet's own judge, which is not the paper's: it reads how far the environment says that an episode has come."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from ratchet.envs.base import Environment, Observation, is_refusal
from ratchet.episodes import Episode
from ratchet.judges.roles import Role


class EmbeddedJudge:
    def __init__(self, discoveries: int) -> None:
        self._discoveries = discoveries

    def roles(self, env: Environment, episodes: Sequence[Episode]) -> list[Role]:
        return [role for one in episodes for role in _roles(one, _progress(env, one), self._discoveries)]

    def numbers(self, env: Environment, episodes: Sequence[Episode]) -> list[float]:
        return [number for one in episodes for number in _changes(one, _progress(env, one))]


def _progress(env: Environment, episode: Episode) -> Sequence[float]:
    return env.progress(episode.task, episode.goal, episode.observations)


def _roles(episode: Episode, progress: Sequence[float], discoveries: int) -> list[Role]:
    roles: list[Role] = []
    best, seen = progress[0], {observation.text for observation in episode.observations[:1]}
    tried: set[tuple[str | None, str]] = set()
    for turn, (before, after), (was, now) in zip(
        episode.turns, pairwise(episode.observations), pairwise(progress), strict=True
    ):
        if after.done:
            roles.append("decisive" if after.success else "regression")
        elif now > best:
            roles.append("decisive")
            # After progress, there is a reason to go back to a place.
            best, tried = now, set()
        elif now > was:
            # Lost ground earns nothing when it is won back, or a loop would pay.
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


def _changes(episode: Episode, progress: Sequence[float]) -> Iterator[float]:
    """Scaled and not clipped, so that a loop sums to nothing."""
    span = max(max(progress) - min(progress), 1)
    for after, (was, now) in zip(episode.observations[1:], pairwise(progress), strict=True):
        yield (1.0 if after.success else -1.0) if after.done else (now - was) / span
