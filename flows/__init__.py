"""What a user starts: the Prefect flows and the command line."""

from ratchet.common.process_setup import turn_off_telemetry

turn_off_telemetry()
