"""What a user starts: the Prefect flows and the command line."""

from ratchet.tasks.quiet import turn_off_telemetry

turn_off_telemetry()
