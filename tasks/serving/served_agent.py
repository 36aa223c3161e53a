"""An agent whose models are loaded, and which answers requests from any thread."""

from collections.abc import Callable
from contextlib import ExitStack, closing

from ratchet.tasks.agents.prompter import Prompter
from ratchet.tasks.serving.batching import Batcher, Job, News
from ratchet.tasks.serving.requests import AgentRequest


class ServedAgent:
    def __init__(self, title: str, prompter: Prompter, env: str | None = None) -> None:
        """`env` is the environment of a request whose `model` names none. By default, it is the last one trained."""
        self.title, self._prompter, self.envs = title, prompter, prompter.stored.envs
        self._usual, self._model_for = prompter.env_or_newest(env), prompter.stored.snapshot.model_for
        with ExitStack() as opened:
            opened.enter_context(closing(prompter))
            self._batchers = {
                model: opened.enter_context(closing(Batcher(prompter.load(model))))
                for model in dict.fromkeys(map(self._model_for, self.envs))
            }
            # An embedder that cannot be loaded must stop the start, and not the first request.
            for name in self.envs:
                prompter.skills(name, "A trial.")
            self._opened = opened.pop_all()

    def close(self) -> None:
        """Answer every request that has been taken, and then free the models."""
        self._opened.close()
        self._batchers.clear()

    def env_for(self, request: AgentRequest) -> str:
        return request.model if request.model in self.envs else self._usual

    def ask(self, request: AgentRequest, tell: Callable[[News], object]) -> Job:
        env = self.env_for(request)
        self._batchers[self._model_for(env)].submit(job := request.job(self._prompter, env, tell))
        return job
