"""A model behind an endpoint as the player of episodes. It can be evaluated, and not trained."""

import json
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

from ratchet.common.errors import OutageError, RatchetError
from ratchet.common.text import for_chat_server
from ratchet.envs.messages import Said, read_messages
from ratchet.episodes import Reply
from ratchet.llm.client import LlmClient, LlmError, tell_user
from ratchet.llm.completions import Completion
from ratchet.llm.settings import LlmSettings
from ratchet.prompts.codec import Tokens
from ratchet.prompts.replies import think_block
from ratchet.prompts.settings import PromptSettings
from ratchet.prompts.unrendered_chat import UnrenderedChat
from ratchet.training.ports import Request
from ratchet.training.rollout import PromptedPolicy

_TO_REPLY, _END, _CHAT = -1, -2, -3
# A piece is about as long as a real token, so that the limits on a prompt cut it at about the same place.
_PIECE = re.compile(r" ?\w{1,7}|\s+|.")


class PieceCodec:
    """Stands in for the server's tokenizer. It numbers pieces of text, and marks where a reply begins and ends."""

    opening: Tokens = ()
    to_reply: Tokens = (_TO_REPLY,)
    to_message: Tokens = ()
    end = _END
    stops = frozenset({_END})
    context_length = 1 << 30

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._pieces = {_TO_REPLY: "\n\n", _END: "", _CHAT: ""}
        self.chat = UnrenderedChat(self, opening=(_CHAT,))

    def encode(self, text: str) -> Tokens:
        pieces = _PIECE.findall(text)
        tokens = tuple(self._numbers.setdefault(piece, len(self._numbers)) for piece in pieces)
        self._pieces.update(zip(tokens, pieces, strict=True))
        return tokens

    def decode(self, tokens: Sequence[int]) -> str:
        return "".join(self._pieces[token] for token in tokens)

    def messages(self, prompt: Tokens) -> list[dict[str, str]]:
        messages, role = [], "user"
        for is_mark, run in groupby(prompt, lambda token: token < 0):
            if not is_mark:
                messages.append({"role": role, "content": for_chat_server(self.decode(list(run))).strip()})
                continue
            for mark in run:
                # Chat templates want the roles in turn, so an empty reply is still a message.
                if mark == _END and messages[-1]["role"] == "user":
                    messages.append({"role": "assistant", "content": ""})
                role = "assistant" if mark == _TO_REPLY else "user"
        return messages


class EndpointSampler:
    submit = None

    def __init__(self, client: LlmClient, codec: PieceCodec, width: int, requires_reasoning: bool = False) -> None:
        self._client, self._codec, self.width = client, codec, width
        self._requires_reasoning = requires_reasoning
        self._limits_named: set[int] = set()

    def reset(self) -> None:
        """Do nothing, since there is no cache to drop."""

    def prefill_share(self) -> float:
        """An endpoint does not say how it spent its time."""
        return 0.0

    def sample(self, requests: Sequence[Request], temperature: float) -> list[Reply]:
        def complete(request: Request) -> Completion:
            options = {"temperature": temperature, "max_tokens": request.max_tokens, "seed": request.seed % 2**31}
            if request.prompt[0] != _CHAT:
                return self._client.chat(self._codec.messages(request.prompt), options)
            asked = json.loads(self._codec.decode(request.prompt))
            asked |= {"stop": request.stop_texts} if request.stop_texts else {}
            return self._client.chat(asked.pop("messages"), options | asked)

        try:
            with ThreadPoolExecutor(self.width) as threads:
                completions = list(threads.map(complete, requests))
        except LlmError as error:
            raise OutageError(f"{error}. Nothing is reported, since that is no failure of the agent's.") from error
        for request, completion in zip(requests, completions, strict=True):
            if completion.is_cut and request.max_tokens not in self._limits_named:
                self._limits_named.add(request.max_tokens)
                limit = self._client.limit_text(request.max_tokens, "max_reply_tokens")
                tell_user(f"A reply was cut at {limit}. One that is cut before its action is out of format.")
        return [
            self._chat_reply(completion) if request.prompt[0] == _CHAT else self._reply(completion)
            for request, completion in zip(requests, completions, strict=True)
        ]

    def _chat_reply(self, completion: Completion) -> Reply:
        written = {
            "content": completion.content,
            "reasoning": completion.reasoning,
            "tool_calls": completion.tool_calls,
        }
        try:
            said = Said.of_message(read_messages([{"role": "assistant"} | written])[0])
        except (ValueError, TypeError) as error:
            raise OutageError(f"The endpoint's reply cannot be read: {error}.") from error
        tokens = (*self._codec.encode(said.model_copy(update={"is_cut": completion.is_cut}).whole), _END)
        return Reply(tokens, (0.0,) * len(tokens))

    def _reply(self, completion: Completion) -> Reply:
        """Encode a reply. One that was cut lacks the token that ends it, as a local policy's does."""
        tokens = self._codec.encode(self._as_written(completion))
        if not (tokens and (completion.is_cut or completion.is_filtered)):
            tokens = (*tokens, _END)
        return Reply(tokens, (0.0,) * len(tokens))

    def _as_written(self, completion: Completion) -> str:
        """Some servers take the think block out of a reply, and it is put back."""
        if completion.reasoning and completion.is_cut and not completion.content:
            return f"<think>{completion.reasoning}"
        had_block = completion.reasoning is not None or completion.hides_reasoning
        if completion.reasoning or (had_block and self._requires_reasoning and "</think>" not in completion.content):
            return think_block(completion.reasoning or "") + completion.content
        return completion.content


def endpoint_agent(endpoint: LlmSettings, prompt: PromptSettings, requests_at_once: int) -> PromptedPolicy:
    if prompt.actions == "choice":
        raise RatchetError("An endpoint cannot be held to a list of actions. Use --set prompt.actions=free.")
    codec = PieceCodec()
    sampler = EndpointSampler(LlmClient(endpoint), codec, requests_at_once, prompt.require_reasoning)
    return PromptedPolicy(codec, sampler, prompt)
