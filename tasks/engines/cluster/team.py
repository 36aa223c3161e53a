"""Actors that each hold one object, and are called together."""

import os
import socket
from collections.abc import Callable, Mapping, Sequence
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

    def call(self, method: str, *arguments: object) -> object:
        return getattr(self._held, method)(*arguments)

    def set_variables(self, variables: Mapping[str, str]) -> None:
        os.environ.update(variables)

    def free_address(self) -> tuple[str, int]:
        host = ray.util.get_node_ip_address()
        with socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as server:
            return host, server.getsockname()[1]


class Team:
    def __init__(self, role: str, options: Sequence[Mapping[str, Any]]) -> None:
        # `ray list actors` and `ps` show the class's name.
        self._role, actor = role, ray.remote(type(f"Ratchet{role.title()}", (Holder,), {}))
        self.actors = [actor.options(**own).remote() for own in options]

    def wait_until_open(self, openings: Sequence[Any]) -> None:
        for message in dict.fromkeys(chain(*self.answers(openings))):
            announce(message)

    def call_all(self, method: str, *arguments: object) -> list[Any]:
        shared = [ray.put(argument) for argument in arguments] if len(self.actors) > 1 else arguments
        return self.answers([actor.call.remote(method, *shared) for actor in self.actors])

    def ask(self, method: str, *arguments: object) -> Any:
        """Call a method of actors that all give the same answer, or none."""
        return self.call_all(method, *arguments)[0]

    def answers(self, futures: Sequence[Any]) -> list[Any]:
        """A failure is raised without waiting for the others, who may be waiting for the one that failed."""
        results, pending = {}, list(futures)
        while pending:
            [ready], pending = ray.wait(pending)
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
