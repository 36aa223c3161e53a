"""Runs an environment's worker as a Ray actor."""

import ray
from ray.exceptions import GetTimeoutError, RayError

from ratchet.common.errors import EnvironmentFaultError
from ratchet.envs.workers.host import Host
from ratchet.tasks.engines.cluster.connection import Cluster


class RatchetEnvironment:
    def __init__(self, host: Host) -> None:
        self._host = host

    def answer(self, request: bytes) -> bytes:
        return self._host.answer(request)


class RayWorker:
    def __init__(self, cluster: Cluster, host: Host) -> None:
        cluster.connect()
        self._actor = ray.remote(RatchetEnvironment).options(num_cpus=cluster.cpus).remote(host)
        self.alive = True

    def call(self, request: bytes, seconds: float) -> bytes:
        try:
            return bytes(ray.get(self._actor.answer.remote(request), timeout=seconds))
        except GetTimeoutError as error:
            raise EnvironmentFaultError(f"Its worker gave no answer within {seconds:g} s.") from error
        except RayError as error:
            raise EnvironmentFaultError(f"Its worker was lost: {str(error).strip().splitlines()[0]}") from error

    def close(self) -> None:
        if self.alive and ray.is_initialized():
            self.alive = False
            ray.kill(self._actor)
