"""Keeps the agent that a source names loaded, and changes it when an alias of the registry moves."""

import gc
import threading
from collections.abc import Callable

from ratchet.common.errors import OutageError
from ratchet.config.layers import Layer
from ratchet.config.workspace import Workspace
from ratchet.tasks.agents.lookup import pinned, require_agent
from ratchet.tasks.agents.prompter import Prompter
from ratchet.tasks.serving.batching import Job, News
from ratchet.tasks.serving.requests import AgentRequest
from ratchet.tasks.serving.served_agent import ServedAgent

_LOOKS_BETWEEN_LOADS = 12
_SECONDS_TO_END = 5


class Follower:
    """The new agent is loaded beside the old one, which then finishes the requests that it has taken."""

    def __init__(
        self,
        source: str,
        workspace: Workspace,
        changes: Layer,
        env: str | None,
        say: Callable[[str], None],
        seconds: float = 5,
    ) -> None:
        self._source, self._workspace, self._changes, self._env, self._say = source, workspace, changes, env, say
        self._lock, self._closing = threading.Lock(), threading.Event()
        self.agent = self._load(pinned(source, workspace))
        self._thread = threading.Thread(target=self._follow, args=(seconds,), name="follower", daemon=True)
        if self.agent.title != source:
            self._thread.start()

    def ask(self, request: AgentRequest, tell: Callable[[News], object]) -> tuple[str, Job]:
        """Return the title of the agent that answers, and its job."""
        with self._lock:
            return self.agent.title, self.agent.ask(request, tell)

    def close(self) -> None:
        self._closing.set()
        if self._thread.is_alive():
            # A look at a registry that is down can take minutes.
            self._thread.join(_SECONDS_TO_END)
        self.agent.close()

    def _load(self, title: str) -> ServedAgent:
        stored = require_agent(title, self._workspace)
        return ServedAgent(title, Prompter(stored, self._workspace, self._changes), self._env)

    def _follow(self, seconds: float) -> None:
        complaint, pause = "", seconds
        while not self._closing.wait(pause):
            try:
                if (title := pinned(self._source, self._workspace)) != self.agent.title:
                    self._change_to(self._load(title))
                complaint, pause = "", seconds
            except Exception as error:
                if str(error) != complaint:
                    self._say(f"{self._source} cannot be followed now, so {self.agent.title} stays. {error}")
                # A load that fails can take minutes and much memory, so it is not repeated at every look.
                complaint, pause = str(error), seconds * (1 if isinstance(error, OutageError) else _LOOKS_BETWEEN_LOADS)

    def _change_to(self, new: ServedAgent) -> None:
        with self._lock:
            old, self.agent = self.agent, new
        self._say(f"Serving {new.title}.")
        old.close()
        # A model's modules refer to each other, so only the collector frees its weights.
        gc.collect()
