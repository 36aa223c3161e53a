"""What Ratchet changes in a process. Commands and flows ask for it, so importing Ratchet changes nothing."""

import gc
import logging
import os
import warnings
from importlib import import_module

from ratchet.common.credentials import mask_logs

_NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "DVC_NO_ANALYTICS": "1",
    "GX_ANALYTICS_ENABLED": "false",
    "VLLM_NO_USAGE_STATS": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    # A harness on OpenAI's Agents SDK would upload every conversation.
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
}
_NO_CHATTER = {
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
    "PREFECT_SERVER_LOGGING_LEVEL": "CRITICAL",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "TRANSFORMERS_VERBOSITY": "error",
    "HF_HUB_VERBOSITY": "error",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
    "VLLM_LOGGING_LEVEL": "ERROR",
    "TOKENIZERS_PARALLELISM": "false",
}


def _set_unless_chosen(variables: dict[str, str]) -> None:
    for name, value in variables.items():
        os.environ.setdefault(name, value)


def import_without_telemetry(*modules: str) -> None:
    """Import libraries that read their telemetry switches as they load, and leave the variables as they were."""
    unset = _NO_TELEMETRY.keys() - os.environ.keys()
    _set_unless_chosen(_NO_TELEMETRY)
    try:
        for module in modules:
            import_module(module)
    finally:
        for name in unset:
            del os.environ[name]


def protect_privacy() -> None:
    """Turn the libraries' telemetry off, and mask credentials in all their logs."""
    _set_unless_chosen(_NO_TELEMETRY)
    mask_logs()


def take_over_process() -> None:
    """Set up a process that is Ratchet's alone. It must come before the libraries are imported."""
    protect_privacy()
    # Looking for garbage among the libraries' modules would cost seconds as they are imported.
    gc.set_threshold(100_000)
    # With huge pages, torch on a CPU spends far less time on page faults for tensors as large as a vocabulary's logits.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # Torch's waiting threads spin 300,000 times, which keeps a core from the thread they wait for on a busy machine.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    _set_unless_chosen(_NO_CHATTER)
    for library in ("py4j", "alembic", "urllib3", "great_expectations"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
    # Saving any model imports DeepSpeed where it is installed, and it sets its own level as it is imported.
    logging.getLogger("DeepSpeed").addFilter(lambda record: record.levelno >= logging.ERROR)
    # It logs the traceback of each error that it then raises.
    logging.getLogger("mlflow.store.db.utils").addFilter(lambda record: not record.exc_info)
    # Or Prefect reports each batch of logs that its server does not take.
    logging.raiseExceptions = False
    warnings.filterwarnings("ignore", module="torch|peft|transformers|prefect|mlflow|great_expectations")
