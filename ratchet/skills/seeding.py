"""The skills that an environment starts with."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from ratchet.common.errors import RatchetError
from ratchet.common.seeds import generator, shuffled
from ratchet.skills.bank import Skill
from ratchet.skills.formats import read_bank

_SEEDS = Path(__file__).with_name("seeds")


def write_seed_banks(folder: Path) -> None:
    for file in _SEEDS.glob("*.json"):
        shutil.copyfile(file, folder / file.name)


def shipped_skills(env: str) -> list[Skill]:
    """Return the seed skills that come with Ratchet, ignoring any that a workspace has imported or edited."""
    return next((read_bank(file).skills for file in _SEEDS.glob("*.json") if file.stem == env), [])


def starting_skills(path: Path, env: str) -> list[Skill]:
    """Read an environment's skills from a bank, and clear their audits, which measured another policy."""
    bank = read_bank(path, env)
    if bank.skills and not bank.of(env):
        named = ", ".join(dict.fromkeys(skill.env for skill in bank.skills))
        raise RatchetError(f"{path} has no skills for {env}, only for {named}.")
    return [skill.model_copy(update={"exposure": 0, "history": [], "outdated": 0}) for skill in bank.of(env)]


def corrupted(skills: Sequence[Skill], share: float, seed: int) -> list[Skill]:
    """Replace the advice of a share of the skills with that of another skill, of a different type if possible."""
    chosen = set(shuffled(range(len(skills)), seed, "corruption")[: round(share * len(skills))])
    return [_with_other_advice(skill, skills, seed) if n in chosen else skill for n, skill in enumerate(skills)]


def _with_other_advice(skill: Skill, skills: Sequence[Skill], seed: int) -> Skill:
    others = [other for other in skills if other.principle != skill.principle]
    if not others:
        raise RatchetError("A bank is corrupted by exchanging advice between its skills, so it needs two that differ.")
    donor = generator(seed, "corruption", skill.id).choice([one for one in others if one.type != skill.type] or others)
    provenance = skill.provenance.model_copy(update={"corrupted_from": donor.id})
    return skill.model_copy(
        update={"principle": donor.principle, "brief": donor.line(brief=True), "provenance": provenance}
    )
