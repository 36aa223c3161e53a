"""Builds each turn's prompt. Rollouts and demonstrations both go through here, so they cannot differ in form."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ratchet.common.errors import RatchetError
from ratchet.envs.base import Advice, Environment, Observation, is_stated_refusal
from ratchet.prompts.codec import Codec, Tokens
from ratchet.prompts.recap import Recap
from ratchet.prompts.replies import ReplyFormat, think_block
from ratchet.prompts.settings import PromptSettings
from ratchet.prompts.spelling import Speller

OUT_OF_FORMAT = "Your last reply was out of format, so nothing was done."
# However long the observations are, the list of earlier actions may keep this share of the room after the task.
RECAP_SHARE = 0.25
# Where only actions are imitated, this stands in for the expert's reason. The reason usually names the action, so
# after it the model would learn to copy an action and not to choose one.
NEUTRAL_THOUGHT = "I consider the task and what has happened so far, and choose the next action."


@dataclass(frozen=True, slots=True)
class Prompt:
    tokens: Tokens
    choices: Mapping[Tokens, str] | None
    """In `choice` mode, maps the tokens of each permitted reply to its action."""
    max_reply_tokens: int
    truncated: bool
    stop_texts: tuple[str, ...] = ()


def token_limits(codec: Codec, settings: PromptSettings, env: Environment) -> tuple[int, int]:
    """Return the most tokens of a prompt, and of a reply."""
    reply = min(env.settings.max_reply_tokens or settings.max_reply_tokens, codec.context_length // 2)
    return min(settings.max_prompt_tokens, codec.context_length - reply), reply


def skill_lines(skills: Sequence[str]) -> list[str]:
    return ["Skills that may help:", *(f"- {skill}" for skill in skills)] if skills else []


class Conversation:
    """One episode as the policy sees it. Call `prompt`, then `hear` or `demonstrate`, turn by turn."""

    def __init__(
        self, codec: Codec, settings: PromptSettings, env: Environment, goal: str, skills: Sequence[str] = ()
    ) -> None:
        self._codec, self._settings, self._goal = codec, settings, goal
        self._brief = settings.wording == "brief"
        self._wording = settings.wording_in(env)
        self.needs_actions = settings.holds_to_choices(env)
        self._format = ReplyFormat(
            "whole" if env.takes_whole_reply else "reasoned" if settings.actions == "free" else "bare",
            env.action_tags,
            settings.require_reasoning,
        )
        self._speller, self._skills = Speller(env), skills
        self.imitates_action_only = settings.imitate == "action" and self._format.style == "reasoned"
        self._head = codec.opening + codec.encode(self._head_text(env.rules, skills))
        self.limit, self._reply_room = token_limits(codec, settings, env)
        self.room = self.limit - len(self._head) - len(codec.to_reply)
        """Number of prompt tokens that are left for the turns, after the rules, the skills and the task."""
        self._history = settings.history if env.settings.history is None else env.settings.history
        self._past: list[Tokens] = []
        self._was_out_of_format = False
        self._recap = Recap(codec, self._brief) if settings.recap and settings.context == "window" else None
        self._step = 1
        self._awaiting_outcome: str | None = None
        self.for_environment: str | None = None
        """What the environment is given for the last reply. One that was out of format gives it nothing."""

    def _head_text(self, rules: str, skills: Sequence[str]) -> str:
        """Write the start of every prompt. What changes least comes first, so that prompts share their prefixes."""
        goal = self._wording.goal(self._goal)
        if self._brief:
            # Hints follow the goal, since the pocket model takes the first locations that it reads to be the task's.
            return " ".join([goal, ".", *(f"hint {skill} ." for skill in skills)])
        return "\n".join(filter(None, [rules, self._format.instruction, *skill_lines(skills), f"Task: {goal}"]))

    def prompt(self, observation: Observation) -> Prompt:
        codec = self._codec
        text = self._wording.text(observation)
        self._labels, self._offered = self._wording.choices(self._goal, observation), observation.actions
        self._seen = codec.encode(text if self._brief else f"\n\nObservation: {text}")
        if self._recap and self._awaiting_outcome is not None:
            self._recap.add(self._awaiting_outcome, is_stated_refusal(observation))
            self._awaiting_outcome = None
        earlier, self._message, truncated = self._fit(self._seen, self._footer(observation))
        past = tuple(token for turn in self._past for token in turn)
        tokens = self._head + earlier + past + self._message + codec.to_reply
        self._choices = None
        if self.needs_actions:
            if not self._labels:
                raise RatchetError("The environment offers no action to choose. It should set `free_actions = True`.")
            self._choices = {(*codec.encode(label), codec.end): action for label, action in self._labels.items()}
        return Prompt(tokens, self._choices, self._reply_room, truncated)

    def _footer(self, observation: Observation) -> Tokens:
        menu = "" if self._brief else self._wording.menu(self._goal, observation)
        step = f"step {self._step}" if self._brief else f"This is step {self._step}."
        lines = [step] if self._recap else []
        lines += [f"Available actions: {menu}"] * bool(menu) + [OUT_OF_FORMAT] * self._was_out_of_format
        return self._codec.encode("".join(f"\n{line}" for line in lines))

    def _fit(self, seen: Tokens, footer: Tokens) -> tuple[Tokens, Tokens, bool]:
        """Return the list of earlier actions, this turn's message, and whether anything was dropped to fit.

        The oldest listed actions go first, then old turns, and then the end of the observation. The task always stays.
        """
        message, room = seen + footer, self.room
        if room <= 0:
            parts = "The rules, the skills and the task" if self._skills else "The rules and the task"
            longest = f" The longest skill begins {max(self._skills, key=len)[:60]!r}." if self._skills else ""
            raise RatchetError(
                f"{parts} take {len(self._head)} tokens, and a prompt may have {self.limit}.{longest} "
                "Raise prompt.max_prompt_tokens, or use a model with a longer context."
            )
        earlier = self._earlier_actions(sys.maxsize)
        if len(earlier) + len(message) + sum(map(len, self._past)) <= room:
            return earlier, message, False
        # Dropping a turn from a transcript invalidates its KV cache, so several turns are dropped at once.
        target = room // 2 if self._settings.context == "transcript" else room
        while True:
            spare = target - len(message) - sum(map(len, self._past))
            earlier = self._earlier_actions(max(spare, int(room * RECAP_SHARE)))
            if len(earlier) <= spare or not self._past:
                break
            del self._past[0]
        room -= len(earlier)
        return earlier, (seen[: max(room - len(footer), room // 2)] + footer)[:room], True

    def _earlier_actions(self, room: int) -> Tokens:
        return self._recap.tokens(len(self._past), room) if self._recap else ()

    def hear(self, reply: Tokens) -> str | None:
        """Take the policy's reply, and return its action, or None if it is out of format."""
        said = reply[:-1] if reply[-1] in self._codec.stops else reply
        action: str | None
        if self._choices is not None:
            action, label = self._choices[reply], None
        else:
            label = self._format.read(self._codec.decode(said), is_cut=len(said) == len(reply))
            label = label and self._speller.as_offered(label, [*self._labels, *self._offered])
            action = label and self._labels.get(label, label)
        self._was_out_of_format, self.for_environment = action is None, action
        self._step += 1
        if self._settings.context == "transcript":
            ended = reply if len(said) < len(reply) else (*reply, self._codec.end)
            self._past.append(self._message + self._codec.to_reply + ended + self._codec.to_message)
        elif action is not None:
            self._awaiting_outcome = label = label or self._label_of(action)
            self._past.append(self._seen + self._codec.encode(f"> {label} ." if self._brief else f"\nAction: {label}"))
            del self._past[: max(len(self._past) - self._history, 0)]
        return action

    def demonstrate(self, advice: Advice) -> Tokens | None:
        if reply := self.reply_for(advice):
            self.hear(reply)
        return reply

    def reply_for(self, advice: Advice) -> Tokens | None:
        """The reply that takes the expert's action, or None where the policy would have no way to say it."""
        if self._choices is not None and advice.action not in self._choices.values():
            return None
        # An action that is its own tag is written out, since a short label would not parse.
        written_out = self._format.style == "reasoned" and self._format.action_tags
        action = advice.action if written_out else self._label_of(advice.action)
        text = self._format.write(Advice(action, NEUTRAL_THOUGHT if self.imitates_action_only else advice.reason))
        reply = (*self._codec.encode(text), self._codec.end)
        return reply if self.limit + len(reply) <= self._codec.context_length else None

    def context_tokens(self, reply: Tokens) -> int:
        """Count the tokens at the start of a reply from `reply_for` that carry no loss.

        A token that spans the end of the think block and the start of the action, such as `><`, is the action's.
        """
        thought = self._codec.encode(think_block(NEUTRAL_THOUGHT)) if self.imitates_action_only else ()
        return next((place for place, token in enumerate(thought) if reply[place] != token), len(thought))

    def _label_of(self, action: str) -> str:
        return next((label for label, meant in self._labels.items() if meant == action), action)
