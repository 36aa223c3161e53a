"""The pipeline's steps as Prefect tasks. Prefect's cache key is the store's key, so the two cannot disagree."""

from pathlib import Path

from prefect import task

from ratchet.store import Store
from ratchet.tasks.steps import Job


def run_task(name: str, title: str, job: Job, store: Store) -> Path:
    @task(
        name=name,
        task_run_name=lambda: title,
        cache_key_fn=lambda context, parameters: job.key,
        persist_result=True,
        # Prefect may remember a result that has since been deleted, or that lies in another workspace.
        refresh_cache=not store.has(job.key),
    )
    def step() -> str:
        return store.get(job.key, job.build).name

    return store.path(step())
