"""Writes an agent as a Hugging Face folder that needs nothing of its workspace."""

import shutil
from pathlib import Path

from ratchet.common.errors import RatchetError
from ratchet.config.layers import Layer
from ratchet.config.model import ModelSettings
from ratchet.envs.registry import CHAT_ENVIRONMENTS
from ratchet.models.loading.adapter_base import ADAPTER_CONFIG, Base, base_of, is_adapter, pinned
from ratchet.models.loading.trust import loading
from ratchet.models.policy import Policy
from ratchet.models.stop_tokens import complete_stops, complete_tool_template
from ratchet.results.run_folder import AGENT_FILE
from ratchet.skills.bank import BANK_FILE, Bank
from ratchet.storage.disk import explaining_full_disk
from ratchet.storage.files import read_json, replacing_folder, write_json, write_text
from ratchet.tasks.agents.model_card import model_card
from ratchet.tasks.agents.stored_agent import StoredAgent


def export_agent(
    agent: StoredAgent, folder: Path, root: Path, as_adapter: bool = False, trust_remote_code: bool = False
) -> list[str]:
    """Returns what the export still needs from this machine. `root` is the workspace's."""
    model, bank = Path(agent.snapshot.model), agent.snapshot.read_bank()
    if as_adapter and not is_adapter(model):
        raise RatchetError("This agent has full weights, so it has no adapter. Leave out --adapter.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise RatchetError(f"{folder} is there already, and is no empty folder. Name another.")
    if folder.resolve() == Path.cwd():
        raise RatchetError("An export takes the place of its folder, so that cannot be the current one.")
    if folder.resolve().is_relative_to(model.resolve()):
        raise RatchetError(f"{folder} lies inside the model that is exported. Name another folder.")
    base = base_of(model)
    record = agent.record.model_copy(update={"settings": _public_settings(agent, root)})
    with replacing_folder(folder.resolve()) as fresh, explaining_full_disk(folder.resolve().parent):
        if is_adapter(model) and not as_adapter:
            Policy.load(model, ModelSettings(device="cpu", trust_remote_code=trust_remote_code)).save(fresh)
        else:
            shutil.copytree(model, fresh, dirs_exist_ok=True)
            if as_adapter and not base.is_carried:
                _pin_base(fresh, base)
            complete_stops(fresh, trust_remote_code)
        if _may_call_tools(agent):
            complete_tool_template(fresh, trust_remote_code)
        if agent.snapshot.bank:
            shutil.copyfile(agent.snapshot.bank, fresh / BANK_FILE)
        else:
            write_json(fresh / BANK_FILE, Bank())
        write_json(fresh / AGENT_FILE, record)
        write_text(fresh / "README.md", model_card(folder.resolve().name, record, bank, as_adapter))
        # safetensors writes files that only their owner can read.
        for file in fresh.glob("*.safetensors"):
            shutil.copymode(fresh / AGENT_FILE, file)
    embedders = {one.embedder for one in bank.retrieval.values() if (root / one.embedder).is_dir()}
    needs = [f"Its skills are routed by the folder {name}, which is not in the export." for name in sorted(embedders)]
    if as_adapter and not base.is_carried and Path(base.source).is_dir():
        needs.append(f"The adapter names the folder {base.source} as its base. Without --adapter it stands alone.")
    return needs


def _may_call_tools(agent: StoredAgent) -> bool:
    envs = agent.record.settings["envs"]
    return any((own.get("use") or name) in CHAT_ENVIRONMENTS for name, own in envs.items())


def _pin_base(adapter: Path, base: Base) -> None:
    """The stored adapter may name the place where its base used to lie, and may rely on its run's record for a pin."""
    with loading(f"the model {base.source}"):
        pin = pinned(base)
    named = {"base_model_name_or_path": pin.source, "revision": pin.revision}
    write_json(adapter / ADAPTER_CONFIG, read_json(adapter / ADAPTER_CONFIG) | named)
    pin.write_pin(adapter)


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
