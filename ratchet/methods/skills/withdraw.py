"""A baseline after Skill0: take skills away on a schedule, so that the policy must absorb them."""

from typing import Literal

from pydantic import Field, NonNegativeInt

from ratchet.methods.kind_settings import Needs
from ratchet.methods.skills.growing import AuditedSettings, player
from ratchet.methods.skills.static import StaticSkills
from ratchet.skills.audit import Audit, PlayEpisodes
from ratchet.skills.bank import Operation, Skill
from ratchet.skills.evidence import counted, points
from ratchet.skills.library import Library, StagePosition
from ratchet.training.stage import Kind, Stage, Step


class WithdrawSettings(AuditedSettings):
    kind: Literal["withdraw"] = "withdraw"
    budgets: tuple[NonNegativeInt, ...] = Field(default=(6, 3, 0), min_length=1)
    """How many groups stay, in equal parts of the stage. A group is all the skills of one type."""

    def build_with(self, library: Library) -> Kind:
        return Withdraw(self, library)

    def needs(self) -> Needs:
        return Needs(validation_tasks=True, fixed_length="the schedule on which its skills are withdrawn")

    def budget(self, step: int, steps: int) -> int:
        """The last step has the last budget, however short the stage."""
        return self.budgets[((step + 1) * len(self.budgets) - 1) // steps]


class Withdraw(StaticSkills):
    def __init__(self, settings: WithdrawSettings, library: Library) -> None:
        super().__init__(library)
        self.settings = settings

    def before_step(self, stage: Stage, step: Step) -> None:
        budget = self.settings.budget(step.number, stage.settings.steps)
        position = StagePosition(stage.seed, stage.name, step.number)
        self.cut_to(budget, player(stage, step, self.settings.audit), position)

    def cut_to(self, budget: int, play: PlayEpisodes, position: StagePosition) -> None:
        library = self.library
        groups: dict[str, list[Skill]] = {}
        for skill in library.bank.active(library.env):
            groups.setdefault(skill.type, []).append(skill)
        if len(groups) <= budget:
            return
        if not budget:
            library.record(library.bank.active(library.env), position, "retire", "The budget has fallen to no groups.")
            return
        audit = Audit(library, library.env, play, self.settings.audit, position)
        measured = {name: found for name, group in groups.items() if (found := audit.measure(group))}
        worth = {name: measurement.difference for name, measurement in measured.items()}
        # A group that no task is shown comes last.
        for place, name in enumerate(sorted(groups, key=lambda name: -worth.get(name, -2)), start=1):
            finding = f"adds {points(worth[name])} points" if name in worth else "is shown to no validation task"
            reason = f"The group {name} {finding}: number {place}, with a budget of {counted(budget, 'group')}."
            op: Operation = "retain" if place <= budget else "retire"
            library.record(groups[name], position, op, reason, measured.get(name), worth.get(name))
