"""Worker processes for the flows that run several chains at once."""

import multiprocessing
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from prefect import get_client
from prefect.settings import PREFECT_API_URL, temporary_settings
from prefect.task_runners import ProcessPoolTaskRunner

from ratchet.common.process_setup import take_over_process


@contextmanager
def process_pool(workers: int) -> Iterator[ProcessPoolTaskRunner]:
    """Each of its tasks should begin with `become_worker`."""
    with get_client(sync_client=True) as client:
        address = str(client.api_url)
    # Each process would otherwise start an embedded server of its own.
    with temporary_settings({PREFECT_API_URL: address}), ProcessPoolTaskRunner(workers) as pool:
        try:
            yield pool
        except BaseException:
            # The pool would wait for all the remaining work.
            for worker in multiprocessing.active_children():
                worker.terminate()
            raise


@cache
def become_worker() -> None:
    take_over_process()
    _end_with_parent()


def _end_with_parent() -> None:
    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    # Out of reach of Ctrl-C, which would end only the task at hand, and leave the worker to take the next.
    os.setpgid(0, 0)
    threading.Thread(target=watch, daemon=True).start()
