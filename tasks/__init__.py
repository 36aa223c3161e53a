"""The steps of the pipeline, their Prefect tasks, and the only code that knows MLflow or DVC."""
