"""An agent between two stages: its weights, its bank of skills, and its memory of earlier environments."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from ratchet.common.errors import RatchetError
from ratchet.results.routes import ROUTES_FILE, STAGE_MODELS, Routes, read_routes
from ratchet.results.run_folder import MODEL
from ratchet.skills.bank import BANK_FILE, Bank
from ratchet.skills.formats import read_bank
from ratchet.storage.files import content_digest, read_model
from ratchet.storage.store import RESULT_FILE
from ratchet.storage.versions import refuse_newer
from ratchet.tasks.runtime.runtime import Runtime
from ratchet.training.memory import MEMORY_FILE, Memory


@dataclass(frozen=True)
class Snapshot:
    model: str
    """A Hugging Face name or folder, with the newest weights. Whatever plays an environment asks `model_for`."""
    bank: Path | None = None
    memory: Path | None = None
    routes: Routes | None = None
    """Which stage plays each environment, if the agent keeps frozen weights of earlier stages."""
    stage_models: Mapping[str, str] = field(default_factory=dict)
    """The folder of each stage that the routes name."""

    @classmethod
    def of(cls, result: Path) -> Self:
        """Read the result of the base or of a stage, or a copy of it anywhere."""
        refuse_newer([result / RESULT_FILE])
        bank, memory = (result / name if (result / name).is_file() else None for name in (BANK_FILE, MEMORY_FILE))
        routes = read_routes(result)
        models = _stage_models(result, routes, result / MODEL) if routes else {}
        return cls(str(result / MODEL), bank, memory, routes, models)

    @classmethod
    def of_export(cls, folder: Path) -> Self:
        """An export is a model's folder, or else has its routes and a folder for each stage."""
        if not (routes := read_routes(folder)):
            return cls(str(folder), folder / BANK_FILE)
        models = _stage_models(folder, routes, folder / STAGE_MODELS / routes.newest)
        return cls(models[routes.newest], folder / BANK_FILE, None, routes, models)

    def model_for(self, env: str) -> str:
        return self.stage_models[self.routes.stage_for(env)] if self.routes else self.model

    def identity(self, runtime: Runtime) -> object:
        frozen = self.routes.frozen if self.routes else {}
        routed = ([env, stage, runtime.model_identity(self.model_for(env))] for env, stage in frozen.items())
        return [runtime.model_identity(self.model), self.bank and content_digest(self.bank), *routed]

    def identity_in(self, runtime: Runtime, env: str) -> object:
        """Give only what plays this environment, so that a later stage which leaves it alone is not measured again."""
        bank = self.read_bank()
        skills = [bank.retrieval[env], bank.of(env)] if env in bank.retrieval else None
        return [runtime.model_identity(self.model_for(env)), skills]

    def read_bank(self) -> Bank:
        return read_bank(self.bank) if self.bank else Bank()

    def read_memory(self) -> Memory:
        return read_model(self.memory, Memory) if self.memory else Memory()


def _stage_models(agent: Path, routes: Routes, newest: Path) -> dict[str, str]:
    folders = {stage: agent / STAGE_MODELS / stage for stage in routes.stages} | {routes.newest: newest}
    # A missing folder would otherwise be taken for the name of a model on the Hub.
    if gone := [stage for stage, folder in folders.items() if not folder.is_dir()]:
        raise RatchetError(f"{agent / ROUTES_FILE} names the stage {gone[0]!r}, and {folders[gone[0]]} is gone.")
    return {stage: str(folder) for stage, folder in folders.items()}
