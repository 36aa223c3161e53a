"""Actors that each hold one object, and are called together."""

import asyncio
import os
import socket
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from itertools import chain
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from ratchet.common.errors import RatchetError, WorkerLostError
from ratchet.common.process_setup import take_over_process
from ratchet.models.slow_paths import announce, announcing_to

# How long the others' answers are awaited after one has failed: a rank's error may only be the echo of another's.
_ECHO_SECONDS = 10


class Holder:
    def open(self, make: Callable[[], object]) -> list[str]:
        """Return the slow paths that the object has taken, since an actor's own log never reaches the user."""
        take_over_process()
        slow_paths: list[str] = []
        with announcing_to(slow_paths.append):
            self._held = make()
        return slow_paths

    def call(self, method: str, *arguments: object) -> Any:
        return getattr(self._held, method)(*arguments)

    def set_variables(self, variables: Mapping[str, str]) -> None:
        os.environ.update(variables)

    def take_cores(self) -> None:
        """Ray allows an actor one thread. One with GPUs takes the share of its node's cores that it has of those."""
        if gpus := len(ray.get_gpu_ids()):
            here = ray.get_runtime_context().get_node_id()
            [node] = (node["Resources"] for node in ray.nodes() if node["NodeID"] == here)
            threads = str(max(int(node["CPU"] * gpus / node["GPU"]), 1))
            os.environ.update(OMP_NUM_THREADS=threads, MKL_NUM_THREADS=threads)

    def free_address(self) -> tuple[str, int]:
        host = ray.util.get_node_ip_address()
        with socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as server:
            return host, server.getsockname()[1]


class ConcurrentHolder(Holder):
    """Holds a sampler that batches continuously. Ray runs such an actor's calls side by side, on an event loop."""

    async def open(self, make: Callable[[], object]) -> list[str]:  # type: ignore[override]
        # vLLM would attach itself to the loop of the thread that starts it, and the sampler has a loop of its own.
        return await asyncio.to_thread(super().open, make)

    async def call(self, method: str, *arguments: object) -> Any:
        return await asyncio.to_thread(super().call, method, *arguments)

    async def submit(self, *arguments: object) -> Any:
        return await asyncio.wrap_future(super().call("submit", *arguments))

    async def transfer(self, method: str, arguments: dict[str, Any]) -> None:
        await asyncio.to_thread(self._inlet.call, method, arguments)

    async def open_inlet(self) -> tuple[str, int] | None:
        """The inlet stays here, since it calls this process's engine."""
        self._inlet = await self.call("open_inlet")
        return (self._inlet.backend, self._inlet.workers) if self._inlet else None


class Team:
    def __init__(self, role: str, options: Sequence[Mapping[str, Any]], holder: type[Holder] = Holder) -> None:
        # `ray list actors` and `ps` show the class's name.
        self._role, actor = role, ray.remote(type(f"Ratchet{role.title()}", (holder,), {}))
        self.actors = [actor.options(**own).remote() for own in options]

    def prepare(self, variables: Sequence[Mapping[str, str]]) -> None:
        """Set each actor's environment variables and threads, before it imports torch."""
        # Where the user has chosen a number of threads, Ray keeps it.
        if "OMP_NUM_THREADS" not in os.environ:
            self.answers([actor.take_cores.remote() for actor in self.actors])
        self.answers([actor.set_variables.remote(own) for actor, own in zip(self.actors, variables, strict=True)])

    def wait_until_open(self, openings: Sequence[Any]) -> None:
        for message in dict.fromkeys(chain(*self.answers(openings))):
            announce(message)

    def call_all(self, method: str, *arguments: object, seconds: float | None = None) -> list[Any]:
        shared = [ray.put(argument) for argument in arguments] if len(self.actors) > 1 else arguments
        return self.answers([actor.call.remote(method, *shared) for actor in self.actors], seconds)

    def ask(self, method: str, *arguments: object) -> Any:
        """Call a method of actors that all give the same answer, or none."""
        return self.call_all(method, *arguments)[0]

    def future_of(self, call: Any) -> Future[Any]:
        """Return a future for an actor's call. Cancelling it cancels the call."""
        future: Future[Any] = Future()

        def pass_on(answer: Future[Any]) -> None:
            with suppress(InvalidStateError):
                if isinstance(error := answer.exception(), Exception):
                    future.set_exception(self._explained(error) or error)
                else:
                    future.set_result(answer.result())

        def cancel_remote(_: object) -> None:
            if future.cancelled():
                # Without this, `wait` would never count the future as done.
                future.set_running_or_notify_cancel()
                ray.cancel(call)

        future.add_done_callback(cancel_remote)
        call.future().add_done_callback(pass_on)
        return future

    def answers(self, futures: Sequence[Any], seconds: float | None = None) -> list[Any]:
        """A failure is raised without waiting for the others, who may be waiting for the one that failed."""
        results, pending = {}, list(futures)
        while pending:
            answered, pending = ray.wait(pending, timeout=seconds)
            if not answered:
                raise WorkerLostError(f"A {self._role} gave no answer within {seconds:g} s.")
            [ready] = answered
            try:
                results[ready] = ray.get(ready)
            except RayError as error:
                raise self._first_cause(error, pending) from error
        return [results[future] for future in futures]

    def _first_cause(self, first: Exception, pending: list[Any]) -> Exception:
        if known := self._explained(first):
            return known
        for future in ray.wait(pending, num_returns=len(pending), timeout=_ECHO_SECONDS)[0] if pending else ():
            try:
                ray.get(future)
            except RayError as error:
                if known := self._explained(error):
                    return known
        return first

    def _explained(self, error: Exception) -> Exception | None:
        if not isinstance(error, RayTaskError):
            return WorkerLostError(f"A {self._role} was lost: {str(error).strip().splitlines()[0]}")
        cause: Exception = error.cause
        return cause if isinstance(cause, RatchetError | OSError) else None
