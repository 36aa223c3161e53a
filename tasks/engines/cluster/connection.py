"""This process's connection to Ray, and what it asks of the cluster."""

import logging
import math
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

import ray
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from ratchet.common.errors import OutageError, RatchetError
from ratchet.config.engines import RaySettings


class Cluster:
    """A connection to Ray that opens on first use, so that a run whose results are all stored never connects."""

    def __init__(self, settings: RaySettings) -> None:
        self.settings, self._lock, self._is_ours = settings, threading.Lock(), False
        # A local Ray dies with the thread that started it. Off the main thread it also leaves SIGTERM to the run.
        self._ray_thread = ThreadPoolExecutor(1)
        self.is_local = settings.address == "local"
        # On one machine the actors share the cores, however few. On a cluster each has one, and is placed by that.
        self.cpus = 0.01 if self.is_local else 1

    def connect(self) -> None:
        with self._lock:
            if ray.is_initialized():
                return
            options = {"include_dashboard": False} if self.is_local else {}
            try:
                self._ray_thread.submit(
                    ray.init, self.settings.address, logging_level=logging.ERROR, log_to_driver=False, **options
                ).result()
            except ConnectionError as error:
                raise OutageError(
                    f"Cannot reach Ray at engines.ray.address={self.settings.address}: {error}"
                ) from error
            self._is_ours = True

    def close(self) -> None:
        if self._is_ours:
            ray.shutdown()
        self._ray_thread.shutdown()

    @contextmanager
    def reserved(self, gpus: Sequence[int], seconds: float | None = None) -> Iterator[list[dict[str, Any]]]:
        """Reserve an actor for each count in `gpus`, all at once and until the block ends. Yield each one's options.

        `seconds` replaces the time for which the settings say to wait.
        """
        self.connect()
        if self.is_local and sum(gpus) > (present := ray.cluster_resources().get("GPU", 0)):
            raise RatchetError(f"The engines need {sum(gpus)} GPUs, and this machine has {present:g}.")
        group = placement_group([{"CPU": self.cpus} | ({"GPU": count} if count else {}) for count in gpus], "PACK")
        try:
            if not group.wait(min(seconds or math.inf, self.settings.start_seconds)):
                raise OutageError(
                    f"Ray did not grant {sum(gpus)} GPUs and {len(gpus)} CPUs in time. Add workers, or raise "
                    f"engines.ray.start_seconds from {self.settings.start_seconds:g}."
                )
            yield [
                {
                    "num_cpus": self.cpus,
                    "num_gpus": count,
                    "scheduling_strategy": PlacementGroupSchedulingStrategy(group, bundle),
                }
                for bundle, count in enumerate(gpus)
            ]
        finally:
            with suppress(ray.exceptions.RayError):
                remove_placement_group(group)
