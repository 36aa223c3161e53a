from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from ratchet.common.settings import Settings
from ratchet.envs.base import Environment, Wording


class PromptSettings(Settings):
    context: Literal["transcript", "window"] = "window"
    """`transcript` only ever appends. `window` starts afresh each turn from the last `history` turns."""
    actions: Literal["choice", "free"] = "free"
    """`choice` holds decoding to the admissible actions. `free` is reasoning and then an action, in tags."""
    require_reasoning: bool = False
    """Whether a `free` reply is out of format unless a closed think block comes before its action."""
    wording: Literal["brief", "full"] = "full"
    """`full` is the environment's own text. `brief` is a short form for the pocket model."""
    history: NonNegativeInt = 2
    """Number of earlier turns that a window shows in full."""
    recap: bool = False
    """Whether a window also gives the number of the step, and lists the actions of the turns that have left it."""
    imitate: Literal["reply", "action"] = "reply"
    """What carries loss when supervision imitates a turn with `free` actions. With `action`, the think block carries
    none, so that the model is not taught the expert's way of reasoning."""
    max_prompt_tokens: int = Field(default=4096, ge=32)
    """Old turns are dropped to fit. It is also held to the model's context."""
    max_reply_tokens: PositiveInt = 512
    """Of a reply that is not held to choices."""

    def wording_in(self, env: Environment) -> Wording:
        return env.brief_wording if self.wording == "brief" else env.full_wording

    def holds_to_choices(self, env: Environment) -> bool:
        return self.actions == "choice" and not env.free_actions
