"""The Prefect flows."""

from ratchet.common.process_setup import import_without_telemetry

import_without_telemetry("prefect", "mlflow")
