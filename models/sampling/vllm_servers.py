"""A `vllm serve` server as an engine. It reads weights from a file system that it shares with the run, or by NCCL."""

import asyncio
import os
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import httpx

from ratchet.common.errors import OutageError, RatchetError, WorkerLostError
from ratchet.common.http_calls import AttemptError, is_temporary, with_retries
from ratchet.config.model import ModelSettings
from ratchet.config.vllm import VllmSettings
from ratchet.models.devices import pick_device
from ratchet.models.sampling.vllm_engine import Call, Generated
from ratchet.training.ports import Inlet

_PREFIX = "ratchet-"
_CONNECT_SECONDS = 10
_SHOWN_CHARACTERS = 300
_DEV_MODE = "Start it with VLLM_SERVER_DEV_MODE=1."
_LORA = "Start it with VLLM_ALLOW_RUNTIME_LORA_UPDATING=1, --enable-lora and a large enough --max-lora-rank."
_SHARED = "It must serve a model of this shape, and see the weights at the same path."


class ServerEngine:
    def __init__(self, url: str, base: Path | str, model: ModelSettings, settings: VllmSettings) -> None:
        self._url, self._model, self._settings = url.rstrip("/").removesuffix("/v1"), model, settings
        self._connection = _Connection(self._url, settings.timeout_seconds, settings.attempts)
        self._ask, self._threads = self._connection.ask, ThreadPoolExecutor(model.sampler_width, "vllm")
        self._version: str | None = None
        self._adapter: str | None = None
        try:
            self._check_log_probs()
            # A server holds whatever the last run left there.
            self.load_model(base)
        except BaseException:
            self.close()
            raise

    async def generate(self, call: Call) -> Generated:
        answer = asyncio.wrap_future(self._threads.submit(self._complete, call))
        try:
            return await asyncio.shield(answer)
        except asyncio.CancelledError:
            # A request cannot be called back, and the weights must not change while the server works on it.
            with suppress(RatchetError):
                await answer
            raise

    async def check_weights(self) -> None:
        await asyncio.wrap_future(self._threads.submit(self._check_version))

    def load_model(self, source: Path | str) -> None:
        self._take_over()
        self._ask("/collective_rpc", {"method": "reload_weights", "kwargs": {"weights_path": str(source)}}, _SHARED)
        self.drop_cache()

    def load_adapter(self, folder: Path | None) -> None:
        # The adapter is only right on top of the base that was loaded before.
        self._check_version()
        self._take_over()
        if folder:
            # Under a name that it has seen, vLLM keeps the old adapter.
            adapter = {"lora_name": self._version, "lora_path": str(folder)}
            try:
                self._ask("/v1/load_lora_adapter", adapter, f"{_LORA} {_SHARED}", wants_json=False)
            except RatchetError:
                # A second attempt is refused where only the answer to the first was lost.
                if self._version not in self._adapters():
                    raise
            self._adapter = self._version
        self.drop_cache()

    def open_inlet(self) -> Inlet | None:
        if not self._takes_nccl:
            return None
        self._take_over()
        call = partial(_call_once, self._url, self._settings.timeout_seconds)
        return Inlet("nccl", self._ask("/get_world_size")["world_size"], call)

    @cached_property
    def _takes_nccl(self) -> bool:
        # On Ray the learner's GPUs need not be on this machine.
        on_cuda = self._model.device.startswith("cuda") or pick_device(self._model.device).type == "cuda"
        if not (on_cuda and find_spec("vllm")):
            return False
        config = self._ask("/server_info?config_format=json", advice=_DEV_MODE)["vllm_config"]
        return (config["weight_transfer_config"] or {}).get("backend") == "nccl" and not config["lora_config"]

    def drop_cache(self) -> None:
        if not self._ask("/reset_prefix_cache?reset_running_requests=true", {}, _DEV_MODE).get("success"):
            raise OutageError(f"The vLLM server {self._url} kept the prefix cache of the old weights.")

    def sleep(self) -> None:
        """Do nothing, since a server's GPUs are its own."""

    def wake(self) -> None:
        self._check_version()

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._connection.close()

    def _complete(self, call: Call) -> Generated:
        body = call.parameters | {"model": self._adapter, "prompt": call.prompt, "return_token_ids": True}
        try:
            answer = self._ask("/v1/completions", body)
        except OutageError:
            raise
        except RatchetError:
            # A restarted server does not know the adapter, and for that another attempt at the stage is enough.
            self._check_version()
            raise
        try:
            choice, times = answer["choices"][0], answer.get("metrics") or {}
            tokens = list(zip(choice["token_ids"], choice["logprobs"]["token_logprobs"], strict=True))
        except (LookupError, TypeError, ValueError) as error:
            raise RatchetError(f"{self._url} does not answer with token ids and log-probabilities.") from error
        if choice.get("finish_reason") == "abort":
            raise WorkerLostError(f"The vLLM server {self._url} gave up a request: it is being stopped or paused.")
        prefill, decode = (times.get(name) or 0 for name in ("time_to_first_token_ms", "generation_time_ms"))
        return Generated(tokens, prefill / 1000, decode / 1000)

    def _check_log_probs(self) -> None:
        """Check that log-probabilities are taken after the mask, in which case the only allowed token is certain."""
        probe = Call((0,), {"max_tokens": 1, "logprobs": 0, "allowed_token_ids": [1]})
        if any(log_prob < -1e-6 for _, log_prob in self._complete(probe).tokens):
            raise RatchetError(f"Start the vLLM server {self._url} with --logprobs-mode processed_logprobs.")

    def _check_version(self) -> None:
        if self._version and self._ask("/weight_info").get("weight_version") != self._version:
            raise WorkerLostError(
                f"The vLLM server {self._url} no longer holds this run's weights: "
                "it was restarted, or something else uses it too."
            )

    def _take_over(self) -> None:
        """Marks the server as this engine's, and unloads earlier adapters, those of runs that were killed too."""
        version = f"{_PREFIX}{uuid.uuid4().hex}"
        self._ask("/update_weight_version", {"new_version": version}, _DEV_MODE)
        self._version, self._adapter = version, None
        for name in self._adapters():
            self._ask("/v1/unload_lora_adapter", {"lora_name": name}, _LORA, wants_json=False)

    def _adapters(self) -> list[str]:
        models = self._ask("/v1/models").get("data", ())
        return [model["id"] for model in models if model.get("parent") and model["id"].startswith(_PREFIX)]


def _call_once(url: str, seconds: float, method: str, arguments: dict[str, Any]) -> None:
    """A step of a transfer is never sent again, since the learner's half of it would be missing."""
    with closing(_Connection(url, seconds, attempts=1)) as connection:
        connection.ask(f"/{method}", arguments)


class _Connection:
    def __init__(self, url: str, seconds: float, attempts: int) -> None:
        self._url, self._attempts = url, attempts
        key = os.environ.get("VLLM_API_KEY", "").strip()
        if not (key.isascii() and key.isprintable()):
            raise RatchetError("VLLM_API_KEY holds characters that cannot be sent in a header.")
        self._http = httpx.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=httpx.Timeout(seconds, connect=_CONNECT_SECONDS),
            # vLLM closes a connection after 5 idle seconds.
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=None, keepalive_expiry=3),
        )

    def close(self) -> None:
        self._http.close()

    def ask(
        self, path: str, body: dict[str, Any] | None = None, advice: str = "", wants_json: bool = True
    ) -> dict[str, Any]:
        try:
            response = with_retries(lambda: self._send(path, body), self._attempts, first_pause=1)
        except AttemptError as error:
            problem = f"{error}, after {error.number} attempts"
            raise OutageError(f"The vLLM server {self._url} is down ({problem}).") from None
        if response.status_code in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN):
            raise RatchetError(f"The vLLM server {self._url} refuses the request: set VLLM_API_KEY to its key.")
        if not response.is_success:
            detail = " ".join(response.text.split())[:_SHOWN_CHARACTERS]
            raise RatchetError(
                f"The vLLM server {self._url} answered {path} with {response.status_code} {detail} {advice}".strip()
            )
        try:
            return {**response.json()} if wants_json else {}
        except (TypeError, ValueError) as error:
            raise RatchetError(f"{self._url} does not answer {path} as a vLLM server does.") from error

    def _send(self, path: str, body: dict[str, Any] | None) -> httpx.Response:
        try:
            response = self._http.request("GET" if body is None else "POST", path, json=body)
            # vLLM answers 500 when its engine has died, and also when it is well but cannot load the weights.
            if is_temporary(response) and not (response.status_code == 500 and self._http.get("/health").is_success):
                raise AttemptError(f"{response.status_code} {response.reason_phrase}")
        except httpx.HTTPError as error:
            raise AttemptError(type(error).__name__) from error
        return response
