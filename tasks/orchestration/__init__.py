"""Prefect's server, worker processes and artifacts, for the flows."""
