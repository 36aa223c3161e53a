"""Turns demonstrations into samples, by replaying them through the ordinary prompt builder."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from ratchet.common.errors import EnvironmentFaultError, OutageError, as_fault
from ratchet.envs.base import Advice, Environment, Expert, Observation, Task
from ratchet.episodes import Episode, Reply, Turn
from ratchet.prompts.chat import ChatConversation, open_conversation
from ratchet.prompts.choices import masks_along
from ratchet.prompts.codec import Codec, Tokens
from ratchet.prompts.conversation import Conversation, Prompt
from ratchet.prompts.settings import PromptSettings
from ratchet.training.demonstrations import Demonstration, ask
from ratchet.training.rollout import PromptedPolicy
from ratchet.training.samples import CrossEntropy, Row, Sample, Term, rows_of


@dataclass(frozen=True, slots=True)
class DemonstratedTurn:
    prompt: Prompt
    turn: Turn


def demonstration_rows(
    codec: Codec,
    settings: PromptSettings,
    env: Environment,
    task: Task,
    demonstration: Demonstration,
    skills: Sequence[str] = (),
    least_score: float | None = None,
) -> list[Row]:
    shown = demonstrated_turns(codec, settings, env, task, demonstration, skills, least_score)
    return rows_of([one.turn for one in shown], temperature=1.0)


def demonstrated_turns(
    codec: Codec,
    settings: PromptSettings,
    env: Environment,
    task: Task,
    demonstration: Demonstration,
    skills: Sequence[str] = (),
    least_score: float | None = None,
) -> list[DemonstratedTurn]:
    """Replay a demonstration as turns. Return none if it neither wins nor scores enough, or cannot be expressed."""

    def replay() -> list[DemonstratedTurn]:
        turns = []
        with as_fault():
            session = env.start(task)
        with session:
            conversation = open_conversation(codec, settings, env, session.goal, skills)
            for advice in demonstration.steps():
                # An environment need not repeat itself, as a harness that samples or simulates a user does not.
                if session.observation.done:
                    break
                prompt = conversation.prompt(session.observation)
                tokens = conversation.demonstrate(advice)
                if tokens is None:
                    return []
                turn = _expert_turn(conversation, session.observation, prompt, tokens, advice.action)
                turns.append(DemonstratedTurn(prompt, turn))
                with as_fault():
                    session.step(advice.action)
            final = session.observation
            is_good = final.success or (least_score is not None and final.score >= least_score)
            return turns if is_good else []

    with suppress(EnvironmentFaultError):
        return replay()
    try:
        return replay()
    except EnvironmentFaultError as fault:
        # These actions have been played before, so this is an outage. Skipping them could leave nothing to train on.
        raise OutageError(f"The environment broke down twice in the demonstration of {task.id}: {fault}") from fault


def correction_rows(
    agent: PromptedPolicy, env: Environment, episode: Episode, expert: Expert, skills: Sequence[str] = ()
) -> list[Row]:
    """Build rows that teach what the expert would have done in each state that the policy visited."""
    conversation = open_conversation(agent.codec, agent.prompt, env, episode.goal, skills)
    history: list[tuple[Observation, str]] = []
    turns = []
    with suppress(EnvironmentFaultError):
        for turn, observation in zip(episode.turns, episode.observations, strict=False):
            prompt = conversation.prompt(observation)
            with as_fault():
                advice = ask(expert, episode.goal, history, observation, env.settings.expert_seconds)
            if advice and (tokens := conversation.reply_for(advice)):
                turns.append(_expert_turn(conversation, observation, prompt, tokens, advice.action))
            if action := conversation.hear(turn.reply.tokens):
                history.append((observation, action))
    return rows_of(turns, temperature=1.0)


def _expert_turn(
    conversation: Conversation | ChatConversation, observation: Observation, prompt: Prompt, tokens: Tokens, action: str
) -> Turn:
    masks = masks_along(prompt.choices, tokens) if prompt.choices else None
    reply = Reply(tokens, (0.0,) * len(tokens), masks, conversation.context_tokens(tokens))
    return Turn(observation.text, prompt.tokens, reply, action, prompt.truncated)


def own_rows(episode: Episode) -> list[Row]:
    """Build rows for imitating the policy's own episode, leaving out the replies that were out of format."""
    return rows_of([turn for turn in episode.turns if turn.action is not None], temperature=1.0)


def win_rows(agent: PromptedPolicy, env: Environment, episode: Episode, skills: Sequence[str] = ()) -> list[Row]:
    """The rows with which supervision imitates an episode that the policy won, as `prompt.imitate` asks."""
    conversation = open_conversation(agent.codec, agent.prompt, env, episode.goal, skills)
    if not conversation.imitates_action_only:
        return own_rows(episode)
    turns = []
    for turn, observation in zip(episode.turns, episode.observations, strict=False):
        if turn.action is not None:
            prompt = conversation.prompt(observation)
            if tokens := conversation.demonstrate(Advice(turn.action, "")):
                turns.append(_expert_turn(conversation, observation, prompt, tokens, turn.action))
    return rows_of(turns, temperature=1.0)


def target_count(rows: Sequence[Row]) -> int:
    return sum(len(row.positions) for row in rows)


def imitation_samples(
    rows: Sequence[Row], normaliser: float, coefficient: float = 1.0, name: str = "imitation"
) -> list[Sample]:
    """Build samples whose loss is one demonstration's mean negative log-likelihood, divided by `normaliser`."""
    count = target_count(rows)
    return [
        Sample(row, (Term(name, CrossEntropy(), [1 / count] * len(row.positions), normaliser, coefficient),))
        for row in rows
    ]
