"""A request to a served agent, which is a chat completion with two more fields for an environment that has steps."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from ratchet.common.errors import RatchetError
from ratchet.envs.base import Observation
from ratchet.envs.chat.completions import CompletionRequest
from ratchet.envs.messages import Said, storable
from ratchet.prompts.codec import Codec
from ratchet.storage.files import first_problem
from ratchet.tasks.agents.prompter import Cue, Prompter
from ratchet.tasks.serving.batching import Job, News

_LEAST_TEMPERATURE = 1e-5
_ACTIONS = TypeAdapter(tuple[Annotated[str, Field(min_length=1)], ...] | None)


class AgentRequest(CompletionRequest):
    temperature: float | None = Field(default=None, ge=0, le=2)
    seed: int | None = None
    goal: str | None = None
    """With a goal, the user's messages are observations, each with its `actions`, and the replies are actions."""

    def job(self, prompter: Prompter, env: str, tell: Callable[[News], object]) -> Job:
        temperature = prompter.temperature if self.temperature is None else self.temperature
        # Logits that are divided by less would overflow.
        temperature *= temperature >= _LEAST_TEMPERATURE
        return Job(partial(self._cue, prompter, env), temperature, tell, self.seed, bool(self.stream))

    def _cue(self, prompter: Prompter, env: str, codec: Codec) -> Cue:
        try:
            chat = self.chat()
        except (ValueError, TypeError, RecursionError) as error:
            raise RatchetError(f"The request cannot be read: {error}.") from None
        if self.goal is None:
            return prompter.for_chat(codec, env, chat)
        if [one["role"] for one in chat.messages] != [*("user", "assistant") * (len(chat.messages) // 2), "user"]:
            raise RatchetError("With a `goal`, the user and the assistant take turns, and the user is first and last.")
        try:
            offered = [_ACTIONS.validate_python(written.get("actions")) or () for written in self.messages[::2]]
        except ValidationError:
            raise RatchetError("An observation's `actions` must be a list of texts.") from None
        *seen, now = (
            Observation(message["content"], tuple(map(storable, actions)))
            for message, actions in zip(chat.messages[::2], offered, strict=True)
        )
        history = list(zip(seen, map(Said.of_message, chat.messages[1::2]), strict=True))
        return prompter.for_step(codec, env, storable(self.goal), history, now)


def read_request(written: Mapping[str, Any]) -> AgentRequest:
    """Read a request that comes from Python, and so is never streamed."""
    try:
        return AgentRequest.model_validate({**written, "stream": False})
    except ValidationError as error:
        raise RatchetError(f"The request cannot be read: {first_problem(error)}.") from None
