"""Scripted episodes for the planted world."""

from ratchet.skills.audit import AuditRound
from ratchet.skills.experience import Attempt, Move
from ratchet.skills.library import StagePosition
from tests.skills.planted_world import ENV, planted_library, scripted_policy


def attempts(task_type, success, *actions, count=24, skills=()):
    return [
        Attempt(
            task=f"train/{task_type}/{success}/{n}",
            type=task_type,
            goal=f"warm the {'xyzw'[n % 4] * 3}",
            moves=[Move(observation=f"A kitchen, view {n}.", action=action, label=action) for action in actions],
            success=success,
            skills=list(skills),
        )
        for n in range(count)
    ]


def kind_over(settings, types, world=None):
    return settings.build_with(planted_library(types, world))


def give_experience(kind, task_type, skills=()):
    won = attempts(task_type, True, "go to stove", "heat with stove", skills=skills)
    for attempt in (*won, *attempts(task_type, False, "go to stove", "wait", skills=skills)):
        kind.expander.experience.add(attempt)


def run_audits(kind, chance, count=1, stage="stage", first=1, is_last=False, repeats_tasks=False):
    play = scripted_policy(0, chance)
    for number in range(first, first + count):
        kind.audit(AuditRound(play, StagePosition(0, stage, 10 * number), len, is_last, repeats_tasks))


def active(kind):
    return [skill.id for skill in kind.library.bank.active(ENV)]


def operations(kind, skill):
    return [decision.op for decision in kind.library.decisions if decision.skill == skill]
