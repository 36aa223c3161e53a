"""How the skill bank enters a stage: which seeds it takes in, and which environments its audits may play."""

from collections.abc import Collection
from pathlib import Path

from ratchet.config.schema import StageSettings
from ratchet.config.workspace import Workspace
from ratchet.methods.skills.growing import AuditedSettings
from ratchet.methods.skills.slim import SlimSettings
from ratchet.methods.skills.static import BankSettings
from ratchet.skills.bank import Bank
from ratchet.skills.seeding import corrupted, starting_skills


def seed_bank(workspace: Workspace, stage: StageSettings, env: str) -> Path | None:
    skills = stage.method.skills
    if not isinstance(skills, BankSettings) or skills.start == "empty":
        return None
    return skills.bank or workspace.seed_bank(env)


def admit(bank: Bank, workspace: Workspace, stage: StageSettings, seed: int) -> None:
    """Adds an environment's seed skills, if this is its first stage with skills."""
    skills = stage.method.skills
    for env in stage.envs:
        if not isinstance(skills, BankSettings):
            # An environment is evaluated as it was last trained. Its skills stay in the bank.
            bank.retrieval.pop(env, None)
            continue
        if env not in bank.retrieval and not bank.of(env) and (path := seed_bank(workspace, stage, env)):
            share = skills.corrupted_share * (skills.start == "corrupted")
            bank.add_all(corrupted(starting_skills(path, env), share, seed))
        bank.retrieval[env] = skills.retrieval


def revisited_envs(stage: StageSettings, bank: Bank, known: Collection[str]) -> list[str]:
    """The earlier environments whose retired skills the stage audits again."""
    skills = stage.method.skills
    earlier = bank.retrieval if isinstance(skills, SlimSettings) and skills.revival else {}
    return [env for env in earlier if env not in stage.envs and env in known]


def audited_envs(stage: StageSettings, bank: Bank, known: Collection[str]) -> list[str]:
    """Those whose validation tasks the stage may play."""
    is_audited = isinstance(stage.method.skills, AuditedSettings)
    return [*stage.envs, *revisited_envs(stage, bank, known)] if is_audited else []
