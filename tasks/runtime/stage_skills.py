"""How the skill bank enters a stage: which seeds it takes in, and which environments its audits may play."""

from collections.abc import Collection
from pathlib import Path

from ratchet.config.schema import Config, StageSettings
from ratchet.config.workspace import Workspace
from ratchet.skills.bank import Bank
from ratchet.skills.seeding import corrupted, starting_skills


def seed_bank(workspace: Workspace, stage: StageSettings, env: str) -> Path | None:
    if not (skills := stage.method.bank) or skills.start == "empty":
        return None
    return skills.bank or workspace.seed_bank(env)


def seed_banks(workspace: Workspace, config: Config) -> dict[str, Path]:
    """For each environment, find the bank that its first stage with skills starts from."""
    with_skills = [stage for stage in config.stages if stage.method.bank]
    paths = {env: seed_bank(workspace, stage, env) for stage in reversed(with_skills) for env in stage.envs}
    return {env: path for env in config.columns if (path := paths.get(env))}


def admit(bank: Bank, workspace: Workspace, stage: StageSettings, seed: int) -> None:
    """Adds an environment's seed skills, if this is its first stage with skills."""
    for env in stage.envs:
        if not (skills := stage.method.bank):
            # An environment is evaluated as it was last trained. Its skills stay in the bank.
            bank.retrieval.pop(env, None)
            continue
        if env not in bank.retrieval and not bank.of(env) and (path := seed_bank(workspace, stage, env)):
            share = skills.corrupted_share * (skills.start == "corrupted")
            bank.add_all(corrupted(starting_skills(path, env), share, seed))
        bank.retrieval[env] = skills.retrieval


def revisited_envs(stage: StageSettings, bank: Bank, known: Collection[str]) -> list[str]:
    """Name the earlier environments whose retired skills the stage audits again."""
    earlier = bank.retrieval if stage.method.needs.earlier_envs else {}
    return [env for env in earlier if env not in (*stage.envs, *stage.method.needs.unplayable) and env in known]


def audited_envs(stage: StageSettings, bank: Bank, known: Collection[str]) -> list[str]:
    """Name the environments whose validation tasks the stage's kinds may play."""
    return [*(stage.envs if stage.method.needs.validation_tasks else ()), *revisited_envs(stage, bank, known)]
