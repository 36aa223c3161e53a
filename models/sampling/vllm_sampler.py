"""Samples from vLLM, with the masks, the stop tokens and the distribution of the torch sampler."""

import math
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from huggingface_hub import snapshot_download

from ratchet.common.errors import RatchetError
from ratchet.config.model import ModelSettings
from ratchet.config.vllm import VllmSettings
from ratchet.episodes import Reply
from ratchet.models.loading.adapter_base import ADAPTER_CONFIG, BASE_FILES, Base, base_of, is_adapter
from ratchet.models.loading.hub import hub_revision
from ratchet.models.loading.trust import loading
from ratchet.models.policy import load_codec
from ratchet.models.sampling.drafts import ReplyDraft
from ratchet.models.sampling.vllm_engine import Call, Engine
from ratchet.models.sampling.vllm_local import LocalEngine
from ratchet.models.sampling.vllm_servers import ServerEngine
from ratchet.storage.files import read_json
from ratchet.training.ports import Replica, Request

# vLLM's limits. It raises a lower temperature with only a warning, and a longer mask kills its engine.
_TEMPERATURES = 0.01, 2.0
_MOST_ALLOWED = 1024


class VllmSampler:
    submit = None

    def __init__(self, engine: Engine, stops: frozenset[int], width: int, cleanup: ExitStack) -> None:
        self.width = width
        self._engine, self._stops, self._cleanup = engine, stops, cleanup

    def sample(self, requests: Sequence[Request], temperature: float) -> list[Reply]:
        lowest, highest = _TEMPERATURES
        if temperature and not lowest <= temperature <= highest:
            raise RatchetError(f"vLLM samples at temperature 0, or from {lowest} to {highest}, not at {temperature}.")
        drafts = [ReplyDraft(request, self._stops) for request in requests]
        while unfinished := [draft for draft in drafts if not draft.finished]:
            continuations = self._engine.generate([self._call(draft, temperature) for draft in unfinished])
            for draft, continuation in zip(unfinished, continuations, strict=True):
                if not continuation:
                    raise RatchetError("vLLM returned no tokens. Its context may be too short: raise max_model_len.")
                for token, log_prob in continuation:
                    if not math.isfinite(log_prob):
                        raise RatchetError(
                            "The model's output is NaN: its weights are damaged. Lower train.learning_rate."
                        )
                    draft.take(token, log_prob)
        return [draft.reply() for draft in drafts]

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
        parameters = {
            "max_tokens": 1 if allowed else request.max_tokens - len(draft.tokens),
            "allowed_token_ids": list(allowed) if allowed else None,
            "seed": draft.rng.getrandbits(63),
            "temperature": temperature,
            "stop_token_ids": sorted(self._stops),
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
        return Call(request.slot, (*request.prompt, *draft.tokens), parameters)

    def prefill_share(self) -> float:
        return 0.0

    def reset(self) -> None:
        """Do nothing. The cache is dropped when the weights change, so rollouts on the same weights share it."""

    def load_weights(self, folder: Path) -> None:
        if is_adapter(folder):
            self._engine.load_adapter(folder.resolve())
        else:
            self._engine.load_model(folder.resolve())

    def close(self) -> None:
        self._cleanup.close()


def open_vllm(source: Path | str, model: ModelSettings, settings: VllmSettings) -> Replica:
    """Open a replica that samples from `source`: a model's folder or Hub name, or an adapter's folder."""
    stops = load_codec(source, model).stops
    with ExitStack() as cleanup:
        with loading(f"the model {source}"):
            base = _base_for_vllm(source, cleanup)
            weights = _weights_for_servers(base) if settings.urls else None
        source_rank = read_json(Path(source, ADAPTER_CONFIG))["r"] if is_adapter(source) else None
        # As in Policy.load, an existing adapter keeps its own rank, whatever the settings say.
        rank = source_rank or (model.lora.rank if model.lora else None)
        engine: Engine = (
            ServerEngine(weights, model.sampler_width, settings)
            if weights
            else LocalEngine(base, rank, model, settings)
        )
        cleanup.callback(engine.close)
        if source_rank:
            engine.load_adapter(Path(source).resolve())
        return VllmSampler(engine, stops, model.sampler_width, cleanup.pop_all())


def _base_for_vllm(source: Path | str, cleanup: ExitStack) -> Base:
    base = base_of(source)
    if base.is_carried:
        # vLLM would take every weights file in the folder, the adapter's too, for a part of the base.
        base = Base(cleanup.enter_context(TemporaryDirectory(prefix="ratchet-base-")))
        for name in BASE_FILES:
            shutil.copyfile(Path(source, name), Path(base.source, name))
    if Path(base.source).is_dir():
        return Base(str(Path(base.source).resolve()))
    # Left to itself, vLLM would fetch the newest revision, while the learner loads the one in the cache.
    return Base(base.source, hub_revision(base.source, base.revision))


def _weights_for_servers(base: Base) -> str:
    """A server reloads weights by a name or a path and takes no revision, so an earlier one is given as a folder."""
    if base.revision is None or base.revision == hub_revision(base.source):
        return base.source
    return str(snapshot_download(base.source, revision=base.revision))
