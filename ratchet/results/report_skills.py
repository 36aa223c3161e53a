"""The report's section on skills: how many were active, and each one's contribution, use and history."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ratchet.skills import describing
from ratchet.skills.bank import Bank, Skill
from ratchet.skills.evidence import points

ACTIVE = "skills/active"
_MARKS = {"retain": "●", "hold": "○", "retire": "✕", "expand": "✚", "revive": "↺"}


@dataclass(frozen=True)
class SkillHistory:
    skill: Skill

    @property
    def standing(self) -> str:
        return describing.standing(self.skill)

    @property
    def origin(self) -> str:
        return describing.origin(self.skill)

    @property
    def worth(self) -> str:
        return "" if self.skill.contribution is None else points(self.skill.contribution)

    @property
    def events(self) -> list[tuple[str, str, str]]:
        named = [(describing.operation(decision), decision) for decision in self.skill.history]
        return [(op, _MARKS[op], describing.account(decision)) for op, decision in named]


@dataclass(frozen=True)
class SkillSection:
    """The report's section on one environment's skills. Chart coordinates run from 0 to 1, with y upwards."""

    env: str
    lives: list[SkillHistory]
    active_counts: list[int]

    @property
    def most_active(self) -> int:
        return max([1, *self.active_counts])

    @property
    def staircase(self) -> list[tuple[float, float]]:
        counts, last = self.active_counts, max(len(self.active_counts) - 1, 1)
        return [
            (step / last, count / self.most_active)
            for step in range(len(counts))
            for count in (counts[max(step - 1, 0)], counts[step])
        ]

    @property
    def most_shown(self) -> int:
        return max([1, *(life.skill.exposure for life in self.lives)])

    @property
    def widest_worth(self) -> float:
        return max([0.05, *(abs(life.skill.contribution or 0) for life in self.lives)])

    @property
    def dots(self) -> list[tuple[float, float, SkillHistory]]:
        return [
            (life.skill.exposure / self.most_shown, 0.5 + life.skill.contribution / self.widest_worth / 2, life)
            for life in self.lives
            if life.skill.contribution is not None
        ]


def skill_sections(bank: Bank, histories: Sequence[tuple[str, Sequence[Mapping[str, float]]]]) -> list[SkillSection]:
    """Build a section for each environment of the final bank. `histories` has each stage's environment and metrics."""
    return [
        SkillSection(
            env,
            list(map(SkillHistory, bank.of(env))),
            [
                int(step.get(f"{ACTIVE}/{env}", step[ACTIVE]))
                for name, steps in histories
                for step in steps
                if name == env and ACTIVE in step
            ],
        )
        for env in dict.fromkeys(skill.env for skill in bank.skills)
    ]
