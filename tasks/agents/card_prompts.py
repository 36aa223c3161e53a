"""The first prompt of each of an agent's environments, for its model card. Placeholders stand for the user's data."""

from collections import defaultdict
from contextlib import closing, suppress
from functools import cache, partial

from ratchet.common.errors import EnvironmentFaultError, RatchetError, as_fault
from ratchet.config.workspace import Workspace
from ratchet.envs.base import Observation
from ratchet.envs.messages import Chat
from ratchet.models.policy import load_codec
from ratchet.prompts.codec import Codec, Tokens
from ratchet.prompts.conversation import Conversation
from ratchet.tasks.agents.prompter import Prompter, step_prompt
from ratchet.tasks.agents.stored_agent import StoredAgent

_TOOL = {"name": "TOOL", "description": "WHAT IT DOES", "parameters": {"type": "object", "properties": {}}}


def card_prompts(agent: StoredAgent, workspace: Workspace, trust_remote_code: bool) -> dict[str | None, list[str]]:
    """Give the environments of each prompt. Those under None cannot be opened here, or would show a private task."""
    prompts: dict[str | None, list[str]] = defaultdict(list)
    with closing(Prompter(agent, workspace, {"model": {"trust_remote_code": trust_remote_code}})) as prompter:
        codec_of = cache(partial(load_codec, settings=prompter.model_settings))
        for env in agent.envs:
            codec, text = codec_of(agent.snapshot.model_for(env)), None
            with suppress(RatchetError, EnvironmentFaultError), as_fault():
                text = codec.decode(_first_prompt(prompter, codec, env))
            prompts[text].append(env)
    return prompts


def _first_prompt(prompter: Prompter, codec: Codec, name: str) -> Tokens:
    skills = ("SKILL",) if prompter.has_skills(name) else ()
    if "template_options" in (own := prompter.settings["envs"][name]):
        tools = ({"type": "function", "function": _TOOL},) if own.get("tools") or own.get("mcp") else ()
        return prompter.for_chat(
            codec, name, Chat(({"role": "user", "content": "MESSAGE"},), tools), skills
        ).prompt.tokens
    conversation = partial(Conversation, codec, prompter.prompt_settings, env := prompter.env(name))
    if not env.is_built_in:
        return step_prompt(conversation("GOAL", skills), Observation("OBSERVATION", ("ACTION",))).tokens
    # A benchmark words its prompts from more than an observation's text, and its tasks are public.
    with env.start(env.tasks("train")[0]) as session:
        return conversation(session.goal, skills).prompt(session.observation).tokens
