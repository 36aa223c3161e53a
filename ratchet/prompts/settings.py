"""Settings for what a prompt shows and which form a reply takes."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from ratchet.common.settings import Settings
from ratchet.envs.base import Environment, Wording


class PromptSettings(Settings):
    context: Literal["transcript", "window"] = "window"
    """How a prompt shows earlier turns: `transcript` appends each one, and `window` shows the last `history`."""
    actions: Literal["choice", "free"] = "free"
    """How the policy acts: `choice` limits decoding to the admissible actions, `free` reasons and acts in tags."""
    require_reasoning: bool = False
    """Whether a `free` reply is out of format unless a closed think block comes before its action."""
    wording: Literal["brief", "full"] = "full"
    """The wording of prompts: `full` is the environment's own text, `brief` a short form for the pocket model."""
    history: NonNegativeInt = 2
    """Number of earlier turns that a `window` prompt shows in full."""
    recap: bool = False
    """Whether a `window` prompt also gives the step number, and lists the actions of turns older than the window."""
    imitate: Literal["reply", "action"] = "reply"
    """Which part of a demonstrated `free` reply carries loss. With `action` the think block carries none, so that the
    model is not taught the expert's way of reasoning."""
    max_prompt_tokens: int = Field(default=4096, ge=32)
    """Maximum number of tokens in a prompt, also capped by the model's context. Old turns are dropped to fit."""
    max_reply_tokens: PositiveInt = 512
    """Maximum number of tokens in a reply, where decoding is not limited to a list of choices."""

    def wording_in(self, env: Environment) -> Wording:
        return env.brief_wording if self.wording == "brief" else env.full_wording

    def holds_to_choices(self, env: Environment) -> bool:
        return self.actions == "choice" and not env.free_actions
