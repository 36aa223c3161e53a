"""Samples from vLLM, with the masks, the stop tokens and the distribution of the torch sampler."""

import asyncio
import math
import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from huggingface_hub import snapshot_download

from ratchet.common.background_loop import BackgroundLoop
from ratchet.common.errors import RatchetError
from ratchet.config.model import ModelSettings
from ratchet.config.vllm import VllmSettings
from ratchet.episodes import Reply
from ratchet.models.loading.adapter_base import BASE_FILES, Base, base_of, is_adapter
from ratchet.models.loading.hub import hub_revision
from ratchet.models.loading.trust import loading
from ratchet.models.policy import load_codec
from ratchet.models.sampling.drafts import OUTPUT_IS_NAN, ReplyDraft
from ratchet.models.sampling.vllm_engine import Call, Engine
from ratchet.models.sampling.vllm_local import LocalEngine
from ratchet.models.sampling.vllm_servers import ServerEngine
from ratchet.models.stamps import adapter_rank, stamp_of
from ratchet.training.ports import Inlet, Replica, Request, sample_together

# vLLM's limits. It raises a lower temperature with only a warning, and a longer mask kills its engine.
_TEMPERATURES = 0.01, 2.0
_MOST_ALLOWED = 1024
# The engine has no tokenizer, so a reply with stop texts is sampled in pieces, and each is searched for them here.
_TOKENS_BETWEEN_LOOKS = 64


class VllmSampler:
    """Each reply is a coroutine of its own, so none waits for another, and the engine batches what is under way."""

    def __init__(
        self, source: Path | str, model: ModelSettings, start: Callable[[Base, BackgroundLoop], Engine]
    ) -> None:
        self.width, self._model, self._codec = model.sampler_width, model, load_codec(source, model)
        self._under_way: set[asyncio.Task[Any]] = set()
        self._prefill_seconds = self._seconds = 0.0
        with ExitStack() as cleanup:
            self._loop = BackgroundLoop("vllm")
            cleanup.callback(self._loop.close)
            with loading(f"the model {source}"):
                self._base_stamp: object = stamp_of(base := base_of(source))
                base = _for_vllm(base, cleanup)
            self._engine = start(base, self._loop)
            cleanup.callback(self._engine.close)
            if is_adapter(source):
                self._engine.load_adapter(Path(source).resolve())
            self._cleanup = cleanup.pop_all()

    def submit(self, request: Request, temperature: float, /) -> Future[Reply]:
        lowest, highest = _TEMPERATURES
        if temperature and not lowest <= temperature <= highest:
            raise RatchetError(f"vLLM samples at temperature 0, or from {lowest} to {highest}, not at {temperature}.")
        return self._loop.start(self._reply(ReplyDraft(request, self._codec), temperature))

    def sample(self, requests: Sequence[Request], temperature: float) -> list[Reply]:
        return sample_together(self.submit, requests, temperature)

    async def _reply(self, draft: ReplyDraft, temperature: float) -> Reply:
        task = asyncio.current_task()
        assert task
        self._under_way.add(task)
        task.add_done_callback(self._under_way.discard)
        is_first_call = True
        while not draft.finished:
            continuation = await self._engine.generate(self._call(draft, temperature))
            if not continuation.tokens:
                raise RatchetError("vLLM returned no tokens. Its context may be too short: raise max_model_len.")
            for token, log_prob in continuation.tokens:
                if not math.isfinite(log_prob):
                    raise RatchetError(OUTPUT_IS_NAN)
                if not draft.finished:
                    draft.take(token, log_prob)
            # A choice's later forks find the prompt in the cache, and count as decoding.
            self._prefill_seconds += continuation.prefill_seconds if is_first_call else 0.0
            self._seconds += continuation.prefill_seconds + continuation.decode_seconds
            is_first_call = False
        await self._engine.check_weights()
        return draft.reply()

    def _call(self, draft: ReplyDraft, temperature: float) -> Call:
        """A free reply is one call. A choice is one for each fork, with the forced tokens before it in the prompt.

        vLLM's own structured choices would match text, in any tokenisation, and so give other masks than the learner's.
        """
        request, allowed = draft.request, draft.allowed
        if allowed and len(allowed) > _MOST_ALLOWED:
            raise RatchetError(
                f"The actions on offer fork {len(allowed)} ways at one token, and vLLM allows {_MOST_ALLOWED}. "
                "Set prompt.actions to free."
            )
        left = request.max_tokens - len(draft.tokens)
        parameters = {
            "max_tokens": 1 if allowed else min(left, _TOKENS_BETWEEN_LOOKS) if request.stop_texts else left,
            "allowed_token_ids": list(allowed) if allowed else None,
            "seed": draft.rng.getrandbits(63),
            "temperature": temperature,
            "stop_token_ids": sorted(self._codec.stops),
            "ignore_eos": True,
            "logprobs": 0,
            # A server takes what is left unsaid from the model's own defaults.
            "top_k": 0,
            "top_p": 1.0,
            "min_p": 0.0,
            "repetition_penalty": 1.0,
            "presence_penalty": 0.0,
            "frequency_penalty": 0.0,
        }
        return Call((*request.prompt, *draft.tokens), parameters)

    def prefill_share(self) -> float:
        return self._prefill_seconds / self._seconds if self._seconds else 0.0

    def reset(self) -> None:
        """Keep the cache. It is dropped when the weights change, so rollouts on the same weights share it."""
        self._prefill_seconds = self._seconds = 0.0

    def load_weights(self, folder: Path) -> None:
        if is_adapter(folder):
            self._idle_engine().load_adapter(folder.resolve())
        else:
            self._base_stamp = None
            self._idle_engine().load_model(folder.resolve())

    def switch_to(self, source: Path | str) -> bool:
        self._codec = load_codec(source, self._model)
        with loading(f"the model {source}"):
            stamp = stamp_of(base := base_of(source))
        if stamp != self._base_stamp:
            # vLLM reloads a Hub model at its newest revision, which need not be the learner's.
            if not Path(base.source).is_dir():
                return False
            self.load_weights(Path(_for_vllm(base, self._cleanup).source))
            self._base_stamp = stamp
        self._idle_engine().load_adapter(Path(source).resolve() if is_adapter(source) else None)
        return True

    def open_inlet(self) -> Inlet | None:
        self._base_stamp = None
        return self._idle_engine().open_inlet()

    def close_inlet(self) -> None:
        self._engine.drop_cache()

    def sleep(self) -> None:
        self._idle_engine().sleep()

    def wake(self) -> None:
        self._engine.wake()

    def close(self) -> None:
        self._cleanup.close()

    def _idle_engine(self) -> Engine:
        """Wait for the replies that are under way. One that was cancelled may not have left the engine yet."""

        async def drain() -> None:
            while self._under_way:
                await asyncio.wait(self._under_way)

        self._loop.start(drain()).result()
        return self._engine


def open_vllm(source: Path | str, model: ModelSettings, settings: VllmSettings, shares_gpu: bool = True) -> Replica:
    """Open a replica that samples from `source`: a model's folder or Hub name, or an adapter's folder.

    `settings` names one server at most. `shares_gpu` says that the learner is on the engine's first GPU too.
    """

    def start(base: Base, loop: BackgroundLoop) -> Engine:
        if not settings.urls:
            return LocalEngine(base, adapter_rank(source, model), model, settings, shares_gpu, loop)
        [url] = settings.urls
        with loading(f"the model {source}"):
            weights = _weights_for_servers(base)
        return ServerEngine(str(url), weights, model, settings)

    return VllmSampler(source, model, start)


def _for_vllm(base: Base, cleanup: ExitStack) -> Base:
    if base.is_carried:
        # vLLM would take every weights file in the folder, the adapter's too, for a part of the base.
        folder = cleanup.enter_context(TemporaryDirectory(prefix="ratchet-base-"))
        for name in BASE_FILES:
            shutil.copyfile(Path(base.source, name), Path(folder, name))
        base = Base(folder)
    if Path(base.source).is_dir():
        return Base(str(Path(base.source).resolve()))
    # Left to itself, vLLM would fetch the newest revision, while the learner loads the one in the cache.
    return Base(base.source, hub_revision(base.source, base.revision))


def _weights_for_servers(base: Base) -> str:
    """A server reloads weights by a name or a path and takes no revision, so an earlier one is given as a folder."""
    if base.revision is None or base.revision == hub_revision(base.source):
        return base.source
    return str(snapshot_download(base.source, revision=base.revision))
