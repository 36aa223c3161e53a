"""Reads back what a prompt shows, so that a reason can be checked against that and nothing else."""

import re
from dataclasses import dataclass

from ratchet.common.seeds import generator
from ratchet.prompts.conversation import Conversation
from ratchet.prompts.replies import reasoning_in
from ratchet.prompts.settings import PromptSettings
from tests.prompts.characters import CharacterCodec

CODEC = CharacterCodec()
# A token of this codec is one character, and a real one is about three.
PRETRAINED = PromptSettings(recap=True, history=2, max_prompt_tokens=3 * 7000)


@dataclass(frozen=True)
class Shown:
    task: str
    earlier: list[str]
    observation: str
    offered: list[str]
    reason: str
    action: str


def read(prompt, target):
    head, *window, now = CODEC.decode(prompt.tokens[:-1]).split("\n\nObservation: ")
    task, _, listed = head.partition("\nTask: ")[2].partition("\nEarlier actions:")
    earlier = [*re.findall(r" (.*?);(?= |$)", listed), *(turn.rpartition("\nAction: ")[2] for turn in window)]
    observation, offered = re.fullmatch(r"(.*)\nThis is step \d+\.\nAvailable actions: (.*)", now, re.DOTALL).groups()
    reply = CODEC.decode(target)
    action = re.search(r"<action>(.*)</action>", reply)[1]
    return Shown(task, earlier, observation, offered.split("; "), reasoning_in(reply), action)


def expert_turns(env, tasks, stray_share=0.0):
    """With `stray_share`, that share of the actions taken are random, as when an expert corrects a policy."""
    for task in tasks:
        expert, history, rng = env.expert(task), [], generator("stray", task.id)
        with env.start(task) as session:
            conversation = Conversation(CODEC, PRETRAINED, env, session.goal)
            while not session.observation.done and len(history) < env.settings.max_turns:
                seen = session.observation
                if (advice := expert.advise(session.goal, history, seen)) is None:
                    break
                yield read(conversation.prompt(seen), conversation.reply_for(advice))
                action = advice.action
                if rng.random() < stray_share:
                    action = rng.choice(list(env.full_wording.choices(session.goal, seen).values()))
                conversation.hear((*CODEC.encode(f"<think></think><action>{action}</action>"), CODEC.end))
                history.append((seen, action))
                session.step(action)


def check_sentence(forms, sentence, shown):
    """Assert that the sentence has one of the known forms and is true of the prompt, and return that form."""
    for form, is_true in forms.items():
        if found := re.fullmatch(form, sentence):
            assert is_true(shown, *found.groups()), (sentence, shown)
            return form
    raise AssertionError(f"This sentence has no known form: {sentence!r}")
