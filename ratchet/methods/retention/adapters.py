"""One frozen adapter for each stage. Each environment is played by the adapter of the last stage that trained on it."""

from typing import Literal

from ratchet.methods.retention.protecting import Protecting, ProtectingSettings
from ratchet.training.stage import Kind, Stage, Step


class AdaptersSettings(ProtectingSettings):
    freezes_earlier = True

    kind: Literal["adapters"] = "adapters"

    def build(self) -> Kind:
        return Adapters(self)


class Adapters(Protecting):
    """The newest adapter answers whatever no stage has trained on, so the anchor and the watch still apply to it."""

    def __init__(self, settings: AdaptersSettings) -> None:
        self.settings = settings

    def protect(self, stage: Stage, step: Step) -> None:
        """Add nothing, since the weights that play the earlier environments are not trained."""
        # What is left in the memory came with a named model, and no stage of this run has frozen weights for it.
        for env in stage.memory if step.number == 0 else ():
            stage.say(f"{stage.name} cannot freeze {env}, which no stage of this run has. Use --from, or kind: live.")
