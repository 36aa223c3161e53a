"""Plans one more stage from the champion, which needs only its registered files and not its run."""

from collections.abc import Sequence
from pathlib import Path

from ratchet.common.errors import RatchetError
from ratchet.config.layers import Layer, overlay
from ratchet.config.loading import explaining, load_layer, resolve
from ratchet.config.migrations import upgraded
from ratchet.config.schema import Config
from ratchet.config.workspace import Workspace
from ratchet.results.branching import CONDITIONS, Plan, without_trust
from ratchet.storage.store import fingerprint
from ratchet.tasks.agents.stored_agent import StoredAgent
from ratchet.tasks.inbox.ledger import DEMONSTRATIONS, RECEIVED, ROWS, InboxBatch

_FROM_CHAMPION = (*CONDITIONS, "model", "engines", "probes")
_SOURCES = ("hub", "reasoning_gym")


class Planner:
    def __init__(self, workspace: Workspace, profile: str, assignments: Sequence[str], champion: Path) -> None:
        self._root, self._profile, self._assignments, self._champion = workspace.root, profile, assignments, champion
        recorded = without_trust(upgraded(StoredAgent.of(champion).record.settings))
        with explaining(self._root, profile, assignments):
            layer = load_layer(self._root, profile, assignments, {key: recorded[key] for key in _FROM_CHAMPION})
        # A profile still names the demonstrations from before more were received.
        grown = {
            env: {"demonstrations": file}
            for env, own in recorded["envs"].items()
            if Path(file := own.get("demonstrations") or "").is_relative_to(RECEIVED)
        }
        self._layer, self._past = overlay(layer, {"envs": grown}), _as_one_stage(recorded["stages"])
        self.envs: list[str] = list(self._layer["envs"])
        own = resolve(overlay(self._layer, {"model": recorded["model"], "stages": [self._past]}), self._root).model
        if ((asked := self._resolved({}, [self._past]).model).name, asked.pocket) != (own.name, own.pocket):
            raise RatchetError(f"The champion's model is {own.name}, and the settings name another.")

    def config_with(self, env: str) -> Config:
        """Make settings under which `env` can be opened."""
        return self._resolved({}, [{"env": env, "name": "received"}])

    def plan(self, batch: InboxBatch) -> Plan:
        if batch.env not in self.envs:
            raise RatchetError(f"Neither the champion nor the settings have the environment {batch.env!r} any more.")
        folder, is_rated = RECEIVED / batch.name, batch.kind == "rated conversations"
        has_demonstrations = (self._root / folder / DEMONSTRATIONS).exists()
        shown = {"demonstrations": str(folder / DEMONSTRATIONS) if has_demonstrations else None}
        own = self._layer["envs"][batch.env]
        if batch.kind == "demonstrations":
            env, settings = batch.env, shown
        else:
            like = {"use": "conversations", "template_options": own.get("template_options", {})}
            if not is_rated:
                like = {key: value for key, value in own.items() if key not in _SOURCES}
                like["use"] = own.get("use") or batch.env
            rows = {"file": str(folder / ROWS), "train_tasks": None} | shown
            env, settings = batch.name, overlay(like, rows | ({} if batch.has_own_ids else {"columns": {"id": None}}))
        written = (stage for stage in reversed(self._layer["stages"]) if stage["env"] == batch.env and not is_rated)
        config = self._resolved({env: settings}, [self._past, next(written, {}) | {"env": env, "name": batch.name}])
        # The same champion and settings give the same name, under which a run that was cut off goes on.
        name = f"{batch.name}-{fingerprint([self._champion.name, config.model_dump(mode='json')])[:6]}"
        return Plan(config, {self._past["name"]: self._champion}, self._profile, name)

    def _resolved(self, envs: Layer, stages: list[Layer]) -> Config:
        with explaining(self._root, self._profile, self._assignments):
            return resolve(overlay(self._layer, {"envs": envs, "stages": stages}), self._root)


def _as_one_stage(stages: Sequence[Layer]) -> Layer:
    """Every row of a run is measured on each new environment, so a row for each earlier stage would cost ever more.

    The name is the last stage's, which routes refer to. Replays take their settings from a stage that had rewards.
    """
    named = (stage["env"] for stage in stages)
    envs = list(dict.fromkeys(env for one in named for env in ([one] if isinstance(one, str) else one)))
    rewarded = (stage for stage in reversed(stages) if stage["method"]["backbone"]["kind"] != "none")
    return next(rewarded, stages[-1]) | {"env": envs if len(envs) > 1 else envs[0], "name": stages[-1]["name"]}
