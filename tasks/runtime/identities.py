"""What results depend on, in a form that can be hashed. The nodes' keys and a run's identity are made of these."""

import os
from collections.abc import Collection
from typing import Any

from ratchet.config.model import POCKET
from ratchet.config.schema import StageSettings
from ratchet.probes.text import OwnTextProbeSettings
from ratchet.skills.bank import Bank
from ratchet.storage.files import content_digest
from ratchet.storage.store import fingerprint, identity, library_versions
from ratchet.tasks.runtime.runtime import Runtime
from ratchet.tasks.runtime.stage_skills import seed_bank

EVALUATION_ONLY = ("evaluation_tasks", "evaluation_samples")
TRAINING_ONLY = ("train_tasks", "demonstrations")
_MODEL_LIBRARIES = ("torch", "transformers", "tokenizers", "peft", "numpy")


def run_identity(runtime: Runtime) -> dict[str, Any]:
    """Give all that a run's results depend on, apart from Ratchet's own code."""
    config = runtime.config
    whole = identity(config) | {"inputs": env_inputs(runtime)}
    for stage, recorded in zip(config.stages, whole["stages"], strict=True):
        if skills := skill_inputs(runtime, stage):
            recorded["skill_inputs"] = skills
    if config.model.name != POCKET:
        # The default probe is taken anyway, and may be listed only to change its tolerance.
        whole["probes"] = [probe for probe in whole["probes"] if probe != identity(OwnTextProbeSettings())]
        whole["model"]["name"] = runtime.model_identity(config.model.name)
    return dict(whole)


def env_inputs(runtime: Runtime) -> dict[str, dict[str, str]]:
    names = runtime.config.used_envs
    return {name: _data_and_code(runtime, name) | {"origin": runtime.env(name).data.origin} for name in names}


def env_identity(runtime: Runtime, name: str, without: Collection[str] = ()) -> object:
    settings = {key: part for key, part in identity(runtime.config.envs[name]).items() if key not in {"data", *without}}
    return [name, settings, _data_and_code(runtime, name), runtime.own_files.on_opening(name)]


def _data_and_code(runtime: Runtime, name: str) -> dict[str, str]:
    env = runtime.env(name)
    return {"data": env.data.digest[:16], "code": fingerprint(env.code_version())[:16]}


def skill_inputs(runtime: Runtime, stage: StageSettings) -> dict[str, object] | None:
    if not (skills := stage.method.bank):
        return None
    paths = {env: seed_bank(runtime.workspace, stage, env) for env in stage.envs}
    return {
        "banks": {env: content_digest(path)[:16] for env, path in paths.items() if path},
        "embedder": runtime.embedder_identity(skills.retrieval.embedder),
    }


def bank_embedder(runtime: Runtime, bank: Bank, env: str) -> str | None:
    return runtime.embedder_identity(bank.retrieval[env].embedder) if env in bank.retrieval else None


def arithmetic(runtime: Runtime) -> object:
    """Give what changes a model's outputs by rounding alone. A run may change these, and its keys then change too."""
    model, engines, libraries = runtime.config.model, runtime.engines, library_versions(_MODEL_LIBRARIES)
    return [
        engines.device_type,
        engines.bfloat16,
        model.threads,
        model.sampler_width,
        libraries,
        os.getenv("RATCHET_FLASH"),
    ]


def sampling(runtime: Runtime) -> object:
    config = runtime.config
    # Each kind of engine is named after its library.
    engine = library_versions((config.engines.sampler.kind,))
    return [config.seed, config.prompt, identity(config.model.chat_template), arithmetic(runtime), engine]


def updating(runtime: Runtime) -> object:
    model, learner = runtime.config.model, runtime.config.engines.learner
    return [model.microbatch_tokens, model.gradient_checkpointing, library_versions((learner.kind,))]


def batching(runtime: Runtime, name: str) -> object:
    """Give the settings that decide which of an environment's episodes are sampled side by side."""
    env = runtime.env(name)
    return [env.lanes, env.settings.schedule]
