"""Samples many callers' replies together. Each pass adds a few tokens to each, so a new request soon joins in."""

import secrets
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from queue import SimpleQueue

from ratchet.common.seeds import derive_seed
from ratchet.envs.messages import Said
from ratchet.prompts.codec import Codec, Tokens
from ratchet.tasks.agents.prompter import Cue
from ratchet.training.ports import Request
from ratchet.training.rollout import PromptedPolicy

_TOKENS_IN_A_PASS = 8
# A tag such as </think>, or a character of several tokens, may be unfinished within this many of the last characters.
_UNSETTLED_CHARACTERS = 16


@dataclass(frozen=True)
class Unfinished:
    """The part of a reply that later tokens cannot change."""

    said: Said


News = Unfinished | Said | Exception


@dataclass
class Job:
    """One reply that is asked for. Its last news is the whole reply, or else an error."""

    prepare: Callable[[Codec], Cue]
    temperature: float
    tell: Callable[[News], object]
    seed: int | None = None
    is_streamed: bool = False
    is_withdrawn: bool = field(default=False, init=False)


class _GrowingReply:
    def __init__(self, job: Job, codec: Codec) -> None:
        self.job, self._codec, self._cue = job, codec, job.prepare(codec)
        self._seed = secrets.randbits(63) if job.seed is None else job.seed
        self._tokens: Tokens = ()

    def request(self, slot: int) -> Request:
        """The slot's cache holds the prompt and the earlier passes, so nothing is read twice."""
        prompt, done = self._cue.prompt, len(self._tokens)
        room, seed = min(_TOKENS_IN_A_PASS, prompt.max_reply_tokens - done), derive_seed(self._seed, done)
        return Request(slot, prompt.tokens + self._tokens, prompt.choices, room, seed, prompt.stop_texts)

    def take(self, more: Tokens) -> bool:
        """Tell the caller what is new, and return whether the reply is whole."""
        prompt = self._cue.prompt
        tokens = self._tokens = self._tokens + more
        has_stopped = prompt.stop_texts and any(map(self._codec.decode(tokens).__contains__, prompt.stop_texts))
        if has_stopped or tokens[-1] in self._codec.stops or len(tokens) >= prompt.max_reply_tokens:
            counts = {"prompt_tokens": len(prompt.tokens), "reply_tokens": len(tokens)}
            self.job.tell(self._cue.read(tokens).model_copy(update=counts))
            return True
        if self.job.is_streamed and self._cue.can_be_read_in_part and not (said := self._cue.read(tokens)).problem:
            held = max(map(len, prompt.stop_texts), default=0) + _UNSETTLED_CHARACTERS
            reasoning = said.reasoning if said.content else said.reasoning[:-held].rstrip()
            self.job.tell(Unfinished(Said(content=said.content[:-held].rstrip(), reasoning=reasoning)))
        return False


class Batcher:
    """Owns one model, which only its own thread touches."""

    def __init__(self, player: PromptedPolicy) -> None:
        self._player, self._changed = player, threading.Condition()
        self._waiting: deque[Job] = deque()
        self._live: dict[int, _GrowingReply] = {}
        self._is_closing = False
        self._thread = threading.Thread(target=self._work, name="batcher", daemon=True)
        self._thread.start()

    def submit(self, job: Job) -> None:
        with self._changed:
            self._waiting.append(job)
            self._changed.notify()

    def close(self) -> None:
        """Wait until every job that was submitted has had its answer."""
        with self._changed:
            self._is_closing = True
            self._changed.notify()
        self._thread.join()

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._live or self._is_closing)
                if not (self._waiting or self._live):
                    return
            self._live = {slot: reply for slot, reply in self._live.items() if not reply.job.is_withdrawn}
            self._admit()
            by_temperature = defaultdict(list)
            for slot, reply in self._live.items():
                by_temperature[reply.job.temperature].append(slot)
            for temperature, slots in by_temperature.items():
                self._extend(slots, temperature)

    def _admit(self) -> None:
        # The lowest free slot comes first, since its cache is the likeliest to hold a shared system prompt.
        free = [slot for slot in reversed(range(self._player.sampler.width)) if slot not in self._live]
        while free and self._waiting:
            if not (job := self._waiting.popleft()).is_withdrawn:
                try:
                    self._live[free[-1]] = _GrowingReply(job, self._player.codec)
                    free.pop()
                except Exception as error:
                    job.tell(error)

    def _extend(self, slots: list[int], temperature: float) -> None:
        try:
            replies = self._player.sampler.sample([self._live[slot].request(slot) for slot in slots], temperature)
        except Exception as error:
            self._player.sampler.reset()
            for slot in slots:
                self._live.pop(slot).job.tell(RuntimeError(f"The model could not reply. {error}"))
            return
        for slot, reply in zip(slots, replies, strict=True):
            try:
                if self._live[slot].take(reply.tokens):
                    del self._live[slot]
            except Exception as error:
                self._live.pop(slot).job.tell(error)


def whole_replies(askers: Sequence[Callable[[Callable[[News], object]], object]]) -> list[Said]:
    """Wait for replies that are not streamed. Each of `askers` is given a job's `tell`, and submits the job."""
    boxes = [SimpleQueue[News]() for _ in askers]
    for ask, box in zip(askers, boxes, strict=True):
        ask(box.put)
    news = [box.get() for box in boxes]
    if error := next((one for one in news if isinstance(one, Exception)), None):
        raise error
    return [one for one in news if isinstance(one, Said)]
