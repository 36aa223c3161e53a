"""Worker processes for the flows that run several chains at once."""

import multiprocessing
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from prefect import get_client
from prefect.settings import PREFECT_API_URL, temporary_settings
from prefect.task_runners import ProcessPoolTaskRunner

from ratchet.common.process_group import start_keeper
from ratchet.common.process_setup import take_over_process


@contextmanager
def process_pool(workers: int) -> Iterator[ProcessPoolTaskRunner]:
    """Yield a pool of processes. Each task that is submitted to it must begin by calling `become_worker`."""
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
    if parent := multiprocessing.parent_process():
        # Its own group is out of reach of Ctrl-C, which would end only the task at hand, and let it take the next.
        os.setpgid(0, 0)
        start_keeper("KILL", 0, stdin=parent.sentinel)
