"""Runs any environment in worker processes, so that it steps beside the model and cannot hang or crash the run."""
