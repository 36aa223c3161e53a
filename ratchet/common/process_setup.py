"""Turns off the libraries' telemetry and chatter. It must run before they are imported."""

import logging
import os
import warnings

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
    "VLLM_LOGGING_LEVEL": "ERROR",
    "TOKENIZERS_PARALLELISM": "false",
}


def _set_unless_chosen(variables: dict[str, str]) -> None:
    for name, value in variables.items():
        os.environ.setdefault(name, value)


def turn_off_telemetry() -> None:
    _set_unless_chosen(_NO_TELEMETRY)


def turn_off_chatter() -> None:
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
