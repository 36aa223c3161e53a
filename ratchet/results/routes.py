"""routes.json: which stage's weights play each environment, in an agent that keeps the weights of several stages."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel

from ratchet.config.schema import folder_name
from ratchet.storage.files import read_model, up_to

FORMAT_VERSION = 1
ROUTES_FILE, STAGE_MODELS = "routes.json", "stages"
# The file may be a stranger's, so a stage's name must not lead out of the agent's folder.
_StageName = Annotated[str, AfterValidator(folder_name)]


class Routes(BaseModel):
    version: Annotated[int, up_to(FORMAT_VERSION)] = FORMAT_VERSION
    newest: _StageName
    """The agent's last stage, which plays every environment that is not listed."""
    envs: dict[str, _StageName]
    """For each environment that the agent has been trained on, the stage whose weights play it."""

    def stage_for(self, env: str) -> str:
        return self.envs.get(env, self.newest)

    @property
    def frozen(self) -> dict[str, str]:
        """The environments that an earlier stage than the newest plays, each with that stage."""
        return {env: stage for env, stage in self.envs.items() if stage != self.newest}

    @property
    def stages(self) -> list[str]:
        """The stages whose weights the agent holds. The newest is last."""
        return [*dict.fromkeys(self.frozen.values()), self.newest]


def read_routes(agent: Path) -> Routes | None:
    """Return None for an agent with one set of weights. One that has lost its routes must not pass for that."""
    has_routes = (agent / ROUTES_FILE).exists() or (agent / STAGE_MODELS).is_dir()
    return read_model(agent / ROUTES_FILE, Routes) if has_routes else None
