"""The forms that a written reply can take."""

import re
from dataclasses import dataclass
from typing import Literal

from ratchet.envs.base import Advice

_THINK_OPENS, _THINK_CLOSES = re.compile("(?i)<think>"), re.compile("(?i)</think>")
_THINK_BLOCK = re.compile("(?is)<think>(?:(?!<think>).)*?</think>")
# A model that repeats the instruction writes the tags around one of these.
_NO_ACTION = ("", "...", "…")


@dataclass(frozen=True)
class ReplyFormat:
    style: Literal["reasoned", "bare", "whole"]
    """The form of a reply: reasoning and then an action in tags, an action alone, or free text taken whole."""
    action_tags: tuple[str, ...] = ()
    requires_reasoning: bool = False
    """Whether an action counts only after a closed think block."""

    @property
    def instruction(self) -> str:
        if self.style != "reasoned":
            return "Reply with one action and nothing else." if self.style == "bare" else ""
        tags = " or ".join(f"<{tag}></{tag}>" for tag in self.action_tags or ("action",))
        return f"Think it over inside <think></think>, then give exactly one action inside {tags}."

    def write(self, advice: Advice) -> str:
        if self.style != "reasoned":
            return advice.action
        action = advice.action if self.action_tags else f"<action>{advice.action}</action>"
        return think_block(advice.reason) + action

    def read(self, reply: str, is_cut: bool = False) -> str | None:
        """Return the action, or None for a reply that is out of format. `is_cut` says that it ran out of tokens."""
        if self.style != "reasoned":
            return reply.strip() or None
        # The opening tag is not required, since some models are trained with it already in the prompt.
        if closed := _THINK_CLOSES.search(reply):
            actions = self._actions_in(_THINK_BLOCK.sub("", reply[closed.end() :]))
            if not (actions or self.requires_reasoning) and (opened := _THINK_OPENS.search(reply, 0, closed.start())):
                actions = self._actions_in(reply[: opened.start()])
        elif self.requires_reasoning:
            return None
        elif is_cut:
            # An action in the middle of unfinished text may be one that the model was only weighing.
            actions = [found for found in self._actions_in(reply) if not reply[: found.start()].strip()]
        else:
            # A think block that was never closed holds the actions that were weighed, and last the one that was chosen.
            actions = self._actions_in(reply)[-1 if _THINK_OPENS.search(reply) else 0 :]
        return self._action_of(actions[0]) if actions else None

    def _actions_in(self, text: str) -> list[re.Match[str]]:
        """Find the tagged actions. An opening tag that is followed by another of its name is only a mention."""
        tags = "|".join(map(re.escape, self.action_tags or ("action",)))
        found = re.finditer(rf"(?is)<({tags})>((?:(?!<\1>).)*?)</\1>", text)
        return [one for one in found if one[2].strip() not in _NO_ACTION]

    def _action_of(self, found: re.Match[str]) -> str:
        if not self.action_tags:
            return found[2].strip()
        spellings = {tag.casefold(): tag for tag in self.action_tags}
        tag = found[1] if found[1] in self.action_tags else spellings.get(found[1].casefold(), found[1])
        return f"<{tag}>{found[2]}</{tag}>"


def think_block(reasoning: str) -> str:
    return f"<think>{reasoning}</think>"


def reasoning_in(reply: str) -> str:
    """Return the text of the reply's think block. The opening tag may be missing, if the chat template wrote it."""
    return reply.partition("</think>")[0].rpartition("<think>")[2].strip() if "</think>" in reply else ""
