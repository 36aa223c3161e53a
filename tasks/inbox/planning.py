"""Plans one more stage from the champion, from its registered files and not from its run."""

from collections.abc import Sequence
from pathlib import Path

from ratchet.common.errors import RatchetError
from ratchet.config.layers import Layer, overlay
from ratchet.config.loading import explaining, load_layer, resolve
from ratchet.config.migrations import upgraded
from ratchet.config.schema import Config
from ratchet.config.workspace import Workspace
from ratchet.results.branching import INHERITED_KEYS, Plan, without_trust
from ratchet.skills.bank import BANK_FILE, Bank
from ratchet.storage.files import write_json
from ratchet.storage.store import fingerprint
from ratchet.tasks.agents.batch_names import fed_environment
from ratchet.tasks.agents.stored_agent import StoredAgent, recorded_envs
from ratchet.tasks.inbox.ledger import DEMONSTRATIONS, RECEIVED, ROWS, InboxBatch

_SOURCES = ("hub", "reasoning_gym")
_NO_SKILLS = {"skills": {"kind": "none"}}


class Planner:
    def __init__(self, workspace: Workspace, profile: str, assignments: Sequence[str], champion: Path) -> None:
        self._root, self._profile, self._assignments, self._champion = workspace.root, profile, assignments, champion
        agent = StoredAgent.of(champion)
        self._recorded, self._bank = without_trust(upgraded(agent.record.settings)), agent.snapshot.read_bank()
        stages = self._recorded["stages"]
        self.trained = agent.trained_envs
        """The environments that the champion has been trained on."""
        # Every row of a run is measured on each new environment, so a row for each earlier stage would cost ever more.
        # The one row has the last stage's name, which routes refer to.
        as_one = {"env": self.trained if len(self.trained) > 1 else self.trained[0], "name": stages[-1]["name"]}
        self._past = overlay(_last_rewarded(stages), as_one | {"method": _NO_SKILLS})
        layer = self._layer_for(self.trained[0])
        self.envs: list[str] = list(layer["envs"])
        own, asked = (
            self._resolved(one, [self._past]).model for one in (layer | {"model": self._recorded["model"]}, layer)
        )
        if (asked.name, asked.pocket) != (own.name, own.pocket):
            raise RatchetError(f"The champion's model is {own.name}, and the settings name another.")

    def config_with(self, env: str) -> Config:
        """Make settings under which `env` can be opened."""
        return self._resolved(self._layer_for(env), [{"env": env, "name": "received", "method": _NO_SKILLS}])

    def plan(self, batch: InboxBatch) -> Plan:
        if batch.env not in self.envs:
            raise RatchetError(f"Neither the champion nor the settings have the environment {batch.env!r} any more.")
        layer, is_rated = self._layer_for(batch.env), batch.kind == "rated conversations"
        env = batch.env if batch.kind == "demonstrations" else batch.name
        written = (stage for stage in reversed(layer["stages"]) if stage["env"] == batch.env and not is_rated)
        stage = overlay(next(written, {}), {"env": env, "name": batch.name, "method": self._skills_for(batch, env)})
        with_env = overlay(layer, {"envs": {env: self._env_settings(batch, layer["envs"][batch.env])}})
        config = self._resolved(with_env, [self._past, stage])
        # The same champion and settings give the same name, under which a run that was cut off goes on.
        name = f"{batch.name}-{fingerprint([self._champion.name, config.model_dump(mode='json')])[:6]}"
        return Plan(config, {self._past["name"]: self._champion}, self._profile, name)

    def _layer_for(self, env: str) -> Layer:
        """The method is that with which the champion last learned `env`, unless the profile or a --set changes it."""
        recorded, family = self._recorded, fed_environment(env, self.trained)
        own = [
            one
            for one in recorded["stages"]
            if family in (fed_environment(e, self.trained) for e in recorded_envs(one))
        ]
        last = _last_rewarded(own or recorded["stages"])
        # A first stage often has no retention, since it has nothing to protect.
        method = {axis: kind for axis, kind in last["method"].items() if (axis, kind["kind"]) != ("retention", "none")}
        under = {key: recorded[key] for key in INHERITED_KEYS} | {"method": method | _NO_SKILLS, "train": last["train"]}
        with explaining(self._root, self._profile, self._assignments):
            layer = load_layer(self._root, self._profile, self._assignments, under)
        # A profile still names the demonstrations from before more were received.
        grown = {
            name: {"demonstrations": file}
            for name, settings in recorded["envs"].items()
            if Path(file := settings.get("demonstrations") or "").is_relative_to(RECEIVED)
        }
        return dict(overlay(layer, {"envs": grown}))

    def _env_settings(self, batch: InboxBatch, of_fed: Layer) -> Layer:
        folder = RECEIVED / batch.name
        has_demonstrations = (self._root / folder / DEMONSTRATIONS).exists()
        own: Layer = {"demonstrations": str(folder / DEMONSTRATIONS) if has_demonstrations else None}
        if batch.kind == "demonstrations":
            return own
        like = {"use": "conversations", "template_options": of_fed.get("template_options", {})}
        if batch.kind == "tasks":
            like = {key: value for key, value in of_fed.items() if key not in _SOURCES}
            like["use"] = of_fed.get("use") or batch.env
        own |= {"file": str(folder / ROWS), "train_tasks": None}
        return dict(overlay(like, own | ({} if batch.has_own_ids else {"columns": {"id": None}})))

    def _skills_for(self, batch: InboxBatch, env: str) -> Layer:
        """Requests will come under the name of the batch's folder, so it is learned with the skills that those get."""
        if not (retrieval := self._bank.retrieval.get(batch.env)):
            return _NO_SKILLS
        skills: Layer = {"kind": "static", "retrieval": retrieval.model_dump(), "start": "empty", "bank": None}
        if env != batch.env and (fed := self._bank.of(batch.env)):
            file = RECEIVED / batch.name / BANK_FILE
            write_json(self._root / file, Bank(skills=[one.model_copy(update={"env": env}) for one in fed]))
            skills |= {"start": "seed", "bank": str(file)}
        return {"skills": skills}

    def _resolved(self, layer: Layer, stages: list[Layer]) -> Config:
        with explaining(self._root, self._profile, self._assignments):
            return resolve(layer | {"stages": stages}, self._root)


def _last_rewarded(stages: Sequence[Layer]) -> Layer:
    """A stage of conversations only imitates, so its method would not suit tasks."""
    return next((stage for stage in reversed(stages) if stage["method"]["backbone"]["kind"] != "none"), stages[-1])
