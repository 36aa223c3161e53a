"""Plays many episodes at once: each round samples one turn of every live episode, then steps them all."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from ratchet.envs.base import Environment, Observation, Session, Task
from ratchet.episodes import Episode, Reply, Turn
from ratchet.errors import EnvironmentFaultError, OutageError, as_fault
from ratchet.prompts.codec import Codec
from ratchet.prompts.conversation import Conversation
from ratchet.prompts.settings import PromptSettings
from ratchet.seeds import derive_seed
from ratchet.training.ports import Request, Sampler

ATTEMPTS = 2
MAX_LOST_SHARE = 0.25


@dataclass(frozen=True, slots=True)
class Play:
    """An episode that is yet to be played."""

    task: Task
    seed: int
    skills: tuple[str, ...] = ()


@dataclass(frozen=True)
class Agent:
    codec: Codec
    sampler: Sampler
    prompt: PromptSettings


class _LiveEpisode:
    def __init__(self, agent: Agent, env: Environment, play: Play, number: int, attempt: int) -> None:
        self.agent, self.env, self.play, self.number, self.attempt = agent, env, play, number, attempt
        self.turns: list[Turn] = []
        self._observations: list[Observation] = []
        self.session: Session | None = None
        self.fault: Exception | None = None

    def advance(self) -> None:
        """Start, or carry out the last turn's action. This is the part that may run in a thread."""
        try:
            with as_fault():
                if self.session is None:
                    self.session = self.env.start(self.play.task)
                elif action := self.turns[-1].action:
                    self.session.step(action)
        except EnvironmentFaultError as error:
            self.fault = error

    @property
    def over(self) -> bool:
        return self.session is None or self.session.observation.done or len(self.turns) >= self.env.settings.max_turns

    def request(self, slot: int) -> Request:
        assert self.session
        if not self.turns:
            self._conversation = Conversation(
                self.agent.codec, self.agent.prompt, self.env, self.session.goal, self.play.skills
            )
        prompt = self._prompt = self._conversation.prompt(self.session.observation)
        seed = derive_seed(self.play.seed, len(self.turns))
        return Request(slot, prompt.tokens, prompt.choices, prompt.max_reply_tokens, seed)

    def hear(self, reply: Reply) -> None:
        assert self.session
        action = self._conversation.hear(reply.tokens)
        self._observations.append(self.session.observation)
        self.turns.append(
            Turn(self.session.observation.text, self._prompt.tokens, reply, action, self._prompt.truncated)
        )

    def episode(self) -> Episode:
        assert self.session
        final = self.session.observation
        outcome = (final.success, final.score, self.env.reward(final))
        return Episode(
            self.play.task,
            self.session.goal,
            tuple(self.turns),
            *outcome,
            "done" if final.done else "turn limit",
            (*self._observations, final),
        )

    def close(self) -> None:
        if self.session:
            with suppress(EnvironmentFaultError), as_fault():
                self.session.close()


def roll_out(
    agent: Agent,
    env: Environment,
    plays: Sequence[Play],
    temperature: float,
    on_episode: Callable[[], None] = lambda: None,
) -> list[Episode | None]:
    """One episode for each play. It is None where the environment broke down on every attempt."""
    episodes: list[Episode | None] = [None] * len(plays)
    faults = []
    for ended in _play_all(agent, env, plays, temperature):
        if ended.fault:
            faults.append(ended.fault)
        else:
            episodes[ended.number] = ended.episode()
        on_episode()
    if len(faults) > MAX_LOST_SHARE * len(plays):
        raise OutageError(
            f"The environment broke down in {len(faults)} of {len(plays)} episodes, so the rest would mislead. "
            f"The last fault was: {faults[-1]}"
        ) from faults[-1]
    return episodes


def _play_all(agent: Agent, env: Environment, plays: Sequence[Play], temperature: float) -> Iterator[_LiveEpisode]:
    waiting = deque(_LiveEpisode(agent, env, play, number, attempt=1) for number, play in enumerate(plays))
    width = min(agent.sampler.width, env.lanes or len(plays))
    live: dict[int, _LiveEpisode] = {}
    agent.sampler.reset()
    try:
        with ThreadPoolExecutor(env.lanes or 1) as threads:
            while waiting or live:
                live |= {slot: waiting.popleft() for slot in range(width) if waiting and slot not in live}
                list((threads.map if env.lanes else map)(_LiveEpisode.advance, live.values()))
                for slot in [slot for slot, episode in live.items() if episode.fault or episode.over]:
                    ended = live.pop(slot)
                    ended.close()
                    if ended.fault and ended.attempt < ATTEMPTS:
                        waiting.append(_LiveEpisode(agent, env, ended.play, ended.number, ended.attempt + 1))
                    else:
                        yield ended
                replies = agent.sampler.sample([episode.request(slot) for slot, episode in live.items()], temperature)
                for episode, reply in zip(live.values(), replies, strict=True):
                    episode.hear(reply)
    finally:
        agent.sampler.reset()
        for episode in live.values():
            episode.close()
