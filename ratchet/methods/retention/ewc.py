"""Elastic weight consolidation (Kirkpatrick et al., 2017): hold the weights that earlier environments depend on."""

from typing import Literal

from pydantic import PositiveFloat, PositiveInt

from ratchet.common.seeds import shuffled
from ratchet.common.stopwatch import spending
from ratchet.methods.kind_settings import KindSettings, Needs
from ratchet.training.stage import Kind, Stage, Step


class EwcSettings(KindSettings):
    only_protects = True

    kind: Literal["ewc"] = "ewc"
    weight: PositiveFloat = 30.0
    """The weight of the penalty, which is the diagonal part of the earlier environments' drift, in nats a token."""
    rows: PositiveInt = 256
    """Number of remembered rows of each earlier environment from which the Fisher information is estimated."""

    def build(self) -> Kind:
        return Ewc(self)

    def needs(self) -> Needs:
        return Needs(row_gradients=True)


class Ewc(Kind):
    def __init__(self, settings: EwcSettings) -> None:
        self.settings = settings

    def before_step(self, stage: Stage, step: Step) -> None:
        # The learner's checkpoints hold the penalty, so a stage that is resumed does not estimate it again.
        if step.number > 0 or not stage.is_lead:
            return
        groups = []
        for env, memory in stage.memory.items():
            # The Fisher information is a mean over the policy's own samples, of which the wins are a biased part.
            if rows := [lesson.row for lesson in memory.lessons] or memory.successes:
                groups.append(shuffled(rows, stage.seed, env, "fisher")[: self.settings.rows])
            else:
                stage.say(f"{stage.name} cannot protect {env}, since no episode of it was kept.")
        if groups:
            stage.note("measuring which weights the earlier environments depend on")
            with spending("update"):
                stage.learner.consolidate(groups, self.settings.weight)
