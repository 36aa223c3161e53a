"""Describes skills, their histories and the differences between two banks in words."""

from collections.abc import Iterator

from ratchet.skills.bank import Bank, Decision, Skill
from ratchet.skills.evidence import counted, points

_WORDING = ("type", "title", "principle", "when_to_apply", "brief")


def printable(text: str) -> str:
    """Replace line breaks and control characters with spaces, so that the text is safe to print on one line."""
    return "".join(character if character.isprintable() else " " for character in text)


def standing(skill: Skill) -> str:
    if not skill.active:
        return "retired"
    return "revived" if any(decision.revived for decision in skill.history) else "active"


def operation(decision: Decision) -> str:
    return "revive" if decision.revived else decision.op


def account(decision: Decision) -> str:
    text = f"{decision.stage}, step {decision.step}: {operation(decision)}. {decision.reason}"
    if trained := decision.in_training:
        text += f" In the last {counted(trained.episodes, 'training episode')} it added {points(trained.difference)}."
    if seen := decision.measurement:
        text += f" This audit: of {counted(seen.pairs, 'pair')}, it won {seen.helped} and lost {seen.harmed}."
    return text


def origin(skill: Skill) -> str:
    made = skill.provenance
    parts = [made.source]
    if made.stage is not None:
        parts.append(f"at step {made.step} of {made.stage}, from {counted(len(made.tasks), 'training task')}")
    if made.weak_skill:
        parts.append(f"where {made.weak_skill} fell short")
    if made.corrupted_from:
        parts.append(f"corrupted with the advice of {made.corrupted_from}")
    return ", ".join(parts)


def explanation(skill: Skill) -> Iterator[str]:
    yield f"{skill.id} ({skill.env}, {skill.type}): {standing(skill)}"
    yield skill.text
    if skill.brief:
        yield f"Brief: {skill.brief}"
    yield f"Origin: {origin(skill)}."
    yield from (f"- {account(decision)}" for decision in skill.history)
    if not skill.history:
        yield "It has not been audited."


def differences(before: Bank, after: Bank) -> Iterator[str]:
    old, new = ({skill.id: skill for skill in bank.skills} for bank in (before, after))
    for name in old | new:
        if name not in new:
            yield f"removed   {name}: {old[name].title}"
        elif name not in old:
            yield f"added     {name}: {new[name].title}{'' if new[name].active else ' (since retired)'}"
        else:
            if old[name].active != new[name].active:
                yield f"{'revived' if new[name].active else 'retired'}   {name}: {new[name].title}"
            for key in _WORDING:
                if (was := getattr(old[name], key)) != (now := getattr(new[name], key)):
                    yield f"reworded  {name}: {key} was {was!r}, now {now!r}"
