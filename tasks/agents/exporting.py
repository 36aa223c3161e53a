"""Writes an agent as a Hugging Face folder, or as one for each of its stages, that needs nothing of its workspace."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from ratchet.common.errors import RatchetError
from ratchet.config.layers import Layer
from ratchet.config.model import ModelSettings
from ratchet.config.workspace import Workspace
from ratchet.envs.registry import CHAT_ENVIRONMENTS
from ratchet.models.loading.adapter_base import base_of, is_adapter
from ratchet.models.policy import Policy
from ratchet.models.stop_tokens import complete_stops, complete_tool_template
from ratchet.results.routes import ROUTES_FILE, STAGE_MODELS
from ratchet.results.run_folder import AGENT_FILE
from ratchet.skills.bank import BANK_FILE, Bank
from ratchet.storage.disk import explaining_full_disk
from ratchet.storage.files import replacing_folder, write_json, write_text
from ratchet.storage.weights import require_unchanged_model
from ratchet.tasks.agents.card_prompts import card_prompts
from ratchet.tasks.agents.model_card import model_card
from ratchet.tasks.agents.pinning import pin_base
from ratchet.tasks.agents.stored_agent import StoredAgent


def export_agent(
    agent: StoredAgent, folder: Path, root: Path, as_adapter: bool = False, trust_remote_code: bool = False
) -> list[str]:
    """Returns what the export still needs from this machine. `root` is the workspace's."""
    snapshot, bank = agent.snapshot, agent.snapshot.read_bank()
    by_stage = {Path(STAGE_MODELS, stage): Path(model) for stage, model in snapshot.stage_models.items()}
    models = by_stage or {Path(): Path(snapshot.model)}
    for model in models.values():
        require_unchanged_model(model)
    _check_form(agent, any(map(is_adapter, models.values())), as_adapter)
    _check_folder(folder, models.values())
    bases = [base_of(model) for model in models.values() if is_adapter(model)]
    record = agent.record.model_copy(update={"settings": _public_settings(agent, root)})
    with replacing_folder(folder.resolve()) as fresh, explaining_full_disk(folder.resolve().parent):
        for place, model in models.items():
            _write_model(model, fresh / place, as_adapter, trust_remote_code)
            if _may_call_tools(agent):
                complete_tool_template(fresh / place, trust_remote_code)
        if snapshot.routes:
            write_json(fresh / ROUTES_FILE, snapshot.routes)
        if snapshot.bank:
            shutil.copyfile(snapshot.bank, fresh / BANK_FILE)
        else:
            write_json(fresh / BANK_FILE, Bank())
        write_json(fresh / AGENT_FILE, record)
        # The export's own tokenizer is asked, since its template may have been completed for tools.
        prompts = card_prompts(StoredAgent.of(fresh), Workspace(root), trust_remote_code)
        card = model_card(folder.resolve().name, record, bank, as_adapter, snapshot.routes, prompts)
        write_text(fresh / "README.md", card)
        # safetensors writes files that only their owner can read.
        for file in fresh.rglob("*.safetensors"):
            shutil.copymode(fresh / AGENT_FILE, file)
    embedders = {one.embedder for one in bank.retrieval.values() if (root / one.embedder).is_dir()}
    needs = [f"Its skills are routed by the folder {name}, which is not in the export." for name in sorted(embedders)]
    local = {base.source for base in bases if as_adapter and not base.is_carried and Path(base.source).is_dir()}
    alone = "With --env in place of --adapter, one stage" if snapshot.routes else "Without --adapter it"
    return needs + [f"The adapter names the folder {name} as its base. {alone} stands alone." for name in sorted(local)]


def _check_form(agent: StoredAgent, has_adapter: bool, as_adapter: bool) -> None:
    if as_adapter and not has_adapter:
        raise RatchetError("This agent has full weights, so it has no adapter. Leave out --adapter.")
    if agent.snapshot.routes and has_adapter and not as_adapter:
        raise RatchetError(
            "This agent has an adapter for each stage, and they cannot be merged into one model. Add --adapter to "
            "export them all with their routes, or --env to merge the one that plays an environment: "
            f"{', '.join(agent.envs)}."
        )


def _check_folder(folder: Path, models: Iterable[Path]) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise RatchetError(f"{folder} is there already, and is no empty folder. Name another.")
    if folder.resolve() == Path.cwd():
        raise RatchetError("An export takes the place of its folder, so that cannot be the current one.")
    if any(folder.resolve().is_relative_to(model.resolve()) for model in models):
        raise RatchetError(f"{folder} lies inside the model that is exported. Name another folder.")


def _write_model(model: Path, folder: Path, as_adapter: bool, trust_remote_code: bool) -> None:
    if is_adapter(model) and not as_adapter:
        Policy.load(model, ModelSettings(device="cpu", trust_remote_code=trust_remote_code)).save(folder)
        return
    shutil.copytree(model, folder, dirs_exist_ok=True)
    if is_adapter(model) and not (base := base_of(model)).is_carried:
        pin_base(folder, base)
    complete_stops(folder, trust_remote_code)


def _may_call_tools(agent: StoredAgent) -> bool:
    envs = agent.record.settings["envs"]
    return any((own.get("use") or name) in CHAT_ENVIRONMENTS for name, own in envs.items())


def _public_settings(agent: StoredAgent, root: Path) -> Layer:
    """Keep only the kinds of its training, since the rest can name private endpoints and files."""
    settings = agent.playing_settings()
    stages = [
        {
            "env": stage["env"],
            "name": stage["name"],
            "method": {axis: {"kind": own["kind"]} for axis, own in stage["method"].items()},
            "train": {"steps": stage["train"]["steps"]},
        }
        for stage in agent.record.settings["stages"]
    ]
    name = Path(settings["model"]["name"])
    model = settings["model"] | ({"name": name.name} if name.is_absolute() or (root / name).is_dir() else {})
    envs = {env: settings["envs"][env] for env in agent.envs}
    return settings | {"model": model, "envs": envs, "stages": stages, "probes": agent.env_probes}
