"""The steps of the pipeline, their Prefect tasks, and the only code that knows MLflow or DVC."""

from ratchet.common.credentials import mask_logs
from ratchet.common.process_setup import turn_off_telemetry

# Here, because every import of those tools passes through this package.
turn_off_telemetry()
mask_logs()
