"""`use: harness`: the user's own agent code plays each episode, and every request that it makes is a turn."""

import asyncio
import inspect
import os
import secrets
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass, replace
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any

from pydantic import PositiveInt

from ratchet.common.errors import EnvironmentFaultError, EnvironmentHangError, as_fault
from ratchet.envs.base import Observation, Session, Task
from ratchet.envs.chat.base import ChatEnvironment, RewardedSettings, asking, ended
from ratchet.envs.data import DataFolder
from ratchet.envs.messages import Chat, Said
from ratchet.envs.own_code import own_function, require_arguments

if TYPE_CHECKING:
    from ratchet.envs.chat.endpoint import LoopbackServer

_SECONDS_TO_END = 5


class HarnessSettings(RewardedSettings):
    resource_keys = ("concurrency",)

    run: str
    """Your function `solve(row, base_url)`, as module:function. It returns the episode's reward, from 0 to 1."""
    concurrency: PositiveInt = 64
    """Number of episodes that run at once, each in a thread of its own."""

    @property
    def own_functions(self) -> tuple[str, ...]:
        return (self.run,)


class Harness(ChatEnvironment):
    Settings = HarnessSettings
    settings: HarnessSettings

    def __init__(self, settings: HarnessSettings, data: DataFolder) -> None:
        require_arguments(settings.run, "row", "base_url")
        super().__init__(settings, data)
        self.solve, self.lanes = own_function(settings.run), settings.concurrency
        self.sessions: dict[str, _HarnessSession] = {}
        """The live episodes, by the secret part of their addresses."""
        self._server: LoopbackServer | None = None
        self._lock = threading.Lock()

    def start(self, task: Task) -> Session:
        from ratchet.envs.chat.endpoint import LoopbackServer, chat_app

        with self._lock:
            if not self._server:
                _keep_loopback_off_proxies()
                self._server = LoopbackServer(chat_app(self._answer, "/{episode}/v1"))
        return _HarnessSession(self, task, self._server.url)

    def _answer(self, address: Mapping[str, str], chat: Chat) -> Future[Said]:
        request = _Request(replace(chat, template_options={**chat.template_options, **self.settings.template_options}))
        if not ((session := self.sessions.get(address["episode"])) and session.take(request)):
            request.refuse()
        return request.reply

    def close(self) -> None:
        for session in list(self.sessions.values()):
            session.close()
        if self._server:
            self._server.close()


def _keep_loopback_off_proxies() -> None:
    """HTTP clients would otherwise send each conversation to the proxy that the machine names."""
    bypassed = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
    if not {"127.0.0.1", "*"} & {host.strip() for host in bypassed.split(",")}:
        os.environ.update(dict.fromkeys(("no_proxy", "NO_PROXY"), f"{bypassed},127.0.0.1".lstrip(",")))


class _Request:
    def __init__(self, chat: Chat) -> None:
        self.chat, self.reply = chat, Future[Said]()

    def refuse(self) -> None:
        from ratchet.envs.chat.endpoint import RefusalError

        if not self.reply.done() and self.reply.set_running_or_notify_cancel():
            self.reply.set_exception(RefusalError("This episode is over. It may have reached max_turns."))


@dataclass(frozen=True)
class _Returned:
    reward: object = None
    error: BaseException | None = None


class _HarnessSession(Session):
    """Requests that the harness makes side by side are answered one after another, in the order of their arrival."""

    def __init__(self, env: Harness, task: Task, server: str) -> None:
        self._env, self._address, self.goal = env, secrets.token_urlsafe(16), env.goal_of_task(task)
        self._events: SimpleQueue[_Request | _Returned] = SimpleQueue()
        self._waiting: _Request | None = None
        self._lock, self._is_closed = threading.Lock(), False
        env.sessions[self._address] = self
        # The context carries the episode's own random generators.
        arguments = (self._run, env.row_of(task), f"{server}/{self._address}/v1")
        self._thread = threading.Thread(target=copy_context().run, args=arguments, name="harness", daemon=True)
        self._thread.start()
        try:
            self._await_harness(None)
        except BaseException:
            self.close()
            raise

    def _run(self, row: dict[str, Any], base_url: str) -> None:
        try:
            reward = self._env.solve(row, base_url)
            self._events.put(_Returned(asyncio.run(reward) if inspect.iscoroutine(reward) else reward))
        except BaseException as error:
            self._events.put(_Returned(error=error))

    def take(self, request: _Request) -> bool:
        with self._lock:
            if not self._is_closed:
                self._events.put(request)
            return not self._is_closed

    def step(self, action: str) -> Observation:
        request, self._waiting = self._waiting, None
        if request is None:
            return self.observation
        if not request.reply.set_running_or_notify_cancel():
            raise EnvironmentFaultError("The harness stopped waiting for a reply. Raise its client's timeout.")
        request.reply.set_result(Said.of_action(action))
        self._await_harness(request.chat)
        return self.observation

    def _await_harness(self, before: Chat | None) -> None:
        try:
            event = self._events.get(timeout=self._env.settings.call_seconds)
        except Empty:
            seconds = self._env.settings.call_seconds
            raise EnvironmentHangError(f"It hung, and gave no answer within {seconds:g} s.") from None
        if isinstance(event, _Request):
            known = len(before.messages) if before else 0
            goes_on = before and event.chat.messages[:known] == before.messages
            self._waiting, self.observation = event, asking(event.chat, known + 1 if goes_on else 0)
        elif event.error:
            with as_fault():
                raise event.error if isinstance(event.error, Exception | SystemExit) else RuntimeError(event.error)
        elif before is None:
            raise EnvironmentFaultError("The harness returned without a request to {base_url}/chat/completions.")
        else:
            self.observation = ended(before, event.reward, self._env.settings.success_score)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        self._env.sessions.pop(self._address, None)
        if self._waiting:
            self._waiting.refuse()
        with suppress(Empty):
            while True:
                if isinstance(event := self._events.get_nowait(), _Request):
                    event.refuse()
        # A harness that was refused a reply gets time to clean up, before the next episode takes its place.
        if self._waiting:
            self._thread.join(_SECONDS_TO_END)
