"""The files that make a registered version a model of MLflow's own, which `mlflow.pyfunc` loads and serves."""

import json
import platform
from importlib.metadata import distribution, version
from pathlib import Path

from mlflow import pyfunc
from mlflow.models import Model, ModelSignature
from mlflow.types.llm import CHAT_MODEL_OUTPUT_SCHEMA
from mlflow.types.schema import AnyType, Array, ColSpec, Schema

from ratchet.config.layers import write_yaml
from ratchet.storage.files import write_text

_LOADER = "ratchet.tasks.serving.mlflow_model"
_PINNED = ("mlflow", "torch", "transformers", "peft")
# MLflow would refuse a number in a column that some rows lack, and a field with two forms. Ratchet checks these itself.
_LOOSE_FIELDS = (
    "temperature",
    "max_tokens",
    "max_completion_tokens",
    "seed",
    "stop",
    "tool_choice",
    "chat_template_kwargs",
)


def write_model_files(folder: Path) -> None:
    request = [
        ColSpec(Array(AnyType()), "messages"),
        ColSpec(Array(AnyType()), "tools", required=False),
        *(ColSpec("string", name, required=False) for name in ("model", "goal")),
        *(ColSpec(AnyType(), name, required=False) for name in _LOOSE_FIELDS),
    ]
    model = Model(signature=ModelSignature(Schema([*request]), CHAT_MODEL_OUTPUT_SCHEMA))
    # MLflow lets whoever loads the model change only the keys that are named here.
    settings = {"device": None, "trust_remote_code": False}
    pyfunc.add_to_model(model, _LOADER, python_env="python_env.yaml", conda_env="conda.yaml", model_config=settings)
    model.save(folder / "MLmodel")
    # A build such as +cpu is not on PyPI.
    needs = [_ratchet(), *(f"{name}=={version(name).partition('+')[0]}" for name in _PINNED)]
    write_text(folder / "requirements.txt", "".join(f"{need}\n" for need in needs))
    python, comment = platform.python_version(), "The environment in which MLflow loads this agent."
    environment = {"python": python, "build_dependencies": ["pip"], "dependencies": ["-r requirements.txt"]}
    write_yaml(folder / "python_env.yaml", environment, comment)
    packages = [f"python={python}", "pip", {"pip": needs}]
    write_yaml(folder / "conda.yaml", {"channels": ["conda-forge"], "dependencies": packages}, comment)


def _ratchet() -> str:
    """Name the place that Ratchet was installed from, since a package of its name on an index may be a stranger's."""
    installed = distribution("ratchet-rl")
    if not (origin := json.loads(installed.read_text("direct_url.json") or "{}")):
        return f"{installed.name}=={installed.version}"
    if history := origin.get("vcs_info"):
        return f"{installed.name} @ {history['vcs']}+{origin['url']}@{history['commit_id']}"
    return f"{installed.name} @ {origin['url']}"
