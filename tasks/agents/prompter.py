"""Gives what a caller asks the prompt and the skills that the agent was trained with."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cache, lru_cache

from pydantic import ValidationError

from ratchet.common.errors import RatchetError
from ratchet.config.layers import Layer, overlay
from ratchet.config.model import ModelSettings
from ratchet.config.workspace import Workspace
from ratchet.envs.base import Advice, Environment, Observation
from ratchet.envs.messages import Chat, Said, split_reasoning
from ratchet.prompts.chat import with_skills
from ratchet.prompts.codec import Codec, Tokens
from ratchet.prompts.conversation import Conversation, Prompt
from ratchet.prompts.settings import PromptSettings
from ratchet.skills.embeddings import Embedder
from ratchet.skills.retrieval import retrieve_for_goal
from ratchet.storage.files import first_problem
from ratchet.tasks.agents.batch_names import fed_environment
from ratchet.tasks.agents.evaluation import playing_config
from ratchet.tasks.agents.stored_agent import StoredAgent, recorded_envs
from ratchet.training.rollout import PromptedPolicy
from ratchet.training.settings import EvaluationSettings

_EMBEDDINGS_KEPT = 8192


@dataclass(frozen=True)
class Cue:
    """What the model is to go on from, and how its reply is to be read."""

    prompt: Prompt
    read: Callable[[Tokens], Said]
    can_be_read_in_part: bool = False


class Prompter:
    """An environment of conversations is never opened, so neither its rows nor its tools have to be at hand."""

    def __init__(self, stored: StoredAgent, workspace: Workspace, changes: Layer) -> None:
        self.stored, self._workspace, self._opened = stored, workspace, ExitStack()
        self.settings = overlay(stored.playing_settings(), changes)
        try:
            self.model_settings = ModelSettings.model_validate(self.settings["model"] | {"lora": None})
            self.prompt_settings = PromptSettings.model_validate(self.settings["prompt"])
            self.temperature = EvaluationSettings.model_validate(self.settings["evaluation"]).temperature
        except ValidationError as error:
            raise RatchetError(f"The agent cannot be run with these settings: {first_problem(error)}.") from None
        self._bank = stored.snapshot.read_bank()
        self.env, self._embedder = cache(self._open_environment), cache(self._open_embedder)

    def close(self) -> None:
        self._opened.close()

    def env_or_newest(self, env: str | None) -> str:
        if env is None:
            stages = self.stored.record.settings["stages"]
            newest = (recorded_envs(stages[-1]) if stages else self.stored.envs)[0]
            return fed_environment(newest, self.stored.envs)
        self.stored.require_env(env)
        return env

    def load(self, model: str) -> PromptedPolicy:
        # Only now, since torch takes seconds to import.
        from ratchet.models.policy import Policy
        from ratchet.models.sampling.sampler import TorchSampler

        policy = Policy.load(model, self.model_settings.model_copy(update={"name": model}), training=False)
        return PromptedPolicy(policy.codec, TorchSampler(policy), self.prompt_settings)

    def has_skills(self, env: str) -> bool:
        return env in self._bank.retrieval and bool(self._bank.active(env))

    def skills(self, env: str, goal: str) -> tuple[str, ...]:
        if not self.has_skills(env):
            return ()
        settings = self._bank.retrieval[env]
        shown = retrieve_for_goal(goal, self._bank.of(env), settings, self._embedder(settings.embedder))
        return tuple(skill.line(self.prompt_settings.wording == "brief") for skill in shown)

    def for_chat(self, codec: Codec, env: str, chat: Chat, skills: Sequence[str] = ()) -> Cue:
        """Where `env` is played step by step, nothing is added, since the caller has then written the whole prompt.

        `skills` take the place of those that the bank would give.
        """
        if "template_options" in (own := self.settings["envs"][env]):
            messages = chat.messages
            asked = next((message for message in messages if message["role"] == "user"), messages[0])
            if own.get("system") and messages[0]["role"] != "system":
                messages = ({"role": "system", "content": own["system"]}, *messages)
            options = {**own["template_options"], **chat.template_options}
            chat = replace(chat, messages=messages, template_options=options)
            chat = with_skills(chat, skills or self.skills(env, asked["content"]))
        tokens = codec.chat.prompt(chat)
        if len(tokens) > (limit := min(self.prompt_settings.max_prompt_tokens, codec.context_length - 1)):
            more = " Raise prompt.max_prompt_tokens for more." * (limit == self.prompt_settings.max_prompt_tokens)
            raise RatchetError(f"The prompt has {len(tokens):,} tokens, and may have {limit:,}.{more}")
        wanted = chat.max_tokens or own.get("max_reply_tokens") or self.prompt_settings.max_reply_tokens
        prompt = Prompt(tokens, None, min(wanted, codec.context_length - len(tokens)), False, chat.stop_texts)
        return Cue(prompt, lambda reply: codec.chat.read(reply, tokens, chat), not chat.tools)

    def for_step(
        self, codec: Codec, env: str, goal: str, history: Sequence[tuple[Observation, Said]], now: Observation
    ) -> Cue:
        """The reply's content is the action, and is empty if the model's reply was out of format."""
        if "template_options" in self.settings["envs"][env]:
            raise RatchetError(f"{env} takes a conversation, and no `goal`.")
        conversation = Conversation(codec, self.prompt_settings, self.env(env), goal, self.skills(env, goal))
        for number, (observation, said) in enumerate(history, start=1):
            prompt = step_prompt(conversation, replace(observation, actions=observation.actions or (said.content,)))
            if not (said.content or prompt.choices):
                conversation.hear((*codec.encode(said.reasoning), codec.end))
            elif not conversation.demonstrate(Advice(said.content, said.reasoning)):
                raise RatchetError(f"Reply {number} is not among the `actions` of its observation, or is too long.")

        def read(reply: Tokens) -> Said:
            text = codec.decode([token for token in reply if token not in codec.stops])
            action = conversation.hear(reply) or ""
            thought = split_reasoning(text)[0] if "</think>" in text else ""
            return Said(content=action, reasoning=thought if action else text, is_cut=reply[-1] not in codec.stops)

        return Cue(step_prompt(conversation, now), read)

    def _open_environment(self, name: str) -> Environment:
        config = playing_config(self._workspace.root, self.settings, self.stored.snapshot.model, [name])
        return self._opened.enter_context(closing(self._workspace.open_environment(name, config.envs[name])))

    def _open_embedder(self, name: str) -> Embedder:
        """What callers ask is embedded too, so nothing is cached on the disk."""
        from ratchet.models.devices import pick_device
        from ratchet.models.embedder import TextEmbedder

        source = str(folder) if (folder := self._workspace.root / name).is_dir() else name
        embed = TextEmbedder(source, pick_device(self.model_settings.device), self.model_settings.trust_remote_code)
        return lru_cache(_EMBEDDINGS_KEPT)(embed)


def step_prompt(conversation: Conversation, observation: Observation) -> Prompt:
    if conversation.needs_actions and not observation.actions:
        raise RatchetError("This agent chooses among listed actions, so give the observation's `actions`.")
    try:
        return conversation.prompt(observation)
    except AttributeError as error:
        if observation.view is not None or error.obj is not None:
            raise
        raise RatchetError(
            "This environment's prompts are made from an observation's `view`, so text is not enough. In Python, give "
            "`act` the environment's own Observation."
        ) from None
