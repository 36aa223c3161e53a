"""A second process that builds some of a run's results on a core that would otherwise be idle.

It only fills the store. The run still asks for every node in its usual order, and then finds the result, waits for its
lock, or builds it itself. So nothing but the run's speed depends on how far this process has come, or on its survival.
"""

import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe

from ratchet.common.process_group import ProcessGroup
from ratchet.config.model import is_pocket
from ratchet.envs.registry import BENCHMARKS
from ratchet.tasks.graph.node import Node, SideJob
from ratchet.tasks.runtime.runtime import Runtime

LEAST_EPISODES = 500
"""Fewer are played sooner than the process has imported its libraries."""


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


class SideProcess:
    """It starts with the first jobs that repay its start, and ends with the run, even with one that is killed."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._sent = runtime, set[Node]()
        self._started: tuple[ProcessGroup, Connection] | None = None

    def can_take(self, job: SideJob) -> bool:
        config, engines = self._runtime.config, self._runtime.config.engines
        # A user's code may hold a port or write a file, and has not agreed to run twice at once.
        has_own_code = any(kind.source_files for stage in config.stages for kind in stage.method.kinds)
        if has_own_code or config.envs.keys() - BENCHMARKS.keys() or engines.ray or usable_cores() < 2:
            return False
        # Simulators, workers and services are limited in number, and work beside this process already.
        if self._runtime.env(job.env).lanes:
            return False
        # A second copy of a pretrained model might not fit, and an embedder's cache would depend on who came first.
        is_small = is_pocket(config.model.name) and not any(stage.method.bank for stage in config.stages)
        leaves_a_core = config.model.threads is not None and 2 * config.model.threads <= usable_cores()
        is_local = self._runtime.engines.device_type == "cpu" and engines.sampler.kind == "torch"
        return not job.needs_model or (is_small and leaves_a_core and is_local)

    def take(self, jobs: Sequence[SideJob]) -> None:
        """Queue these jobs, unless they would not repay the start of the process."""
        jobs = [job for job in jobs if job.node not in self._sent]
        if not self._started and sum(job.episodes for job in jobs) >= LEAST_EPISODES:
            self._start()
        for job in jobs if self._started else ():
            self._sent.add(job.node)
            self._send(job.node)

    def was_given(self, node: Node) -> bool:
        return node in self._sent

    def close(self) -> None:
        if self._started:
            group, connection = self._started
            group.kill()
            connection.close()

    def _start(self) -> None:
        ours, theirs = Pipe()
        # A fork would keep this process's locks and its simulators' pipes open, and so outlive a kill.
        command = [sys.executable, "-P", "-m", "ratchet.tasks.graph.side_program", str(theirs.fileno())]
        with theirs:
            self._started = ProcessGroup(command, pass_fds=[theirs.fileno()], stdin=subprocess.DEVNULL), ours
        self._send((self._runtime.workspace, self._runtime.config))

    def _send(self, message: object) -> None:
        assert self._started
        with suppress(ConnectionError):
            self._started[1].send(message)
