"""`vllm serve` servers as one engine. They read the weights from a file system that they share with the run."""

import os
import uuid
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import httpx

from ratchet.common.errors import OutageError, RatchetError, WorkerLostError
from ratchet.common.http_calls import AttemptError, is_temporary, with_retries
from ratchet.config.vllm import VllmSettings
from ratchet.models.sampling.vllm_engine import Call, SampledTokens
from ratchet.training.ports import NEIGHBOURS

Item = TypeVar("Item")
Result = TypeVar("Result")

_PREFIX = "ratchet-"
_CONNECT_SECONDS = 10
_SHOWN_CHARACTERS = 300
_DEV_MODE = "Start it with VLLM_SERVER_DEV_MODE=1."
_LORA = "Start it with VLLM_ALLOW_RUNTIME_LORA_UPDATING=1, --enable-lora and a large enough --max-lora-rank."
_SHARED = "It must serve a model of this shape, and see the weights at the same path."


class ServerEngine:
    def __init__(self, base: Path | str, width: int, settings: VllmSettings) -> None:
        self._servers = [_VllmServer(str(url), settings) for url in settings.urls]
        self._threads = ThreadPoolExecutor(max(width, len(self._servers)), "vllm")
        try:
            self._each(_VllmServer.check_log_probs, self._servers)
            # A server holds whatever the last stage or run left there.
            self.load_model(base)
        except BaseException:
            self.close()
            raise

    def generate(self, calls: Sequence[Call]) -> list[SampledTokens]:
        continuations = self._each(lambda call: self._server_of(call).complete(call), calls)
        self._each(_VllmServer.check_weights, dict.fromkeys(map(self._server_of, calls)))
        return continuations

    def load_model(self, source: Path | str) -> None:
        self._each(lambda server: server.load_model(source), self._servers)

    def load_adapter(self, folder: Path) -> None:
        self._each(lambda server: server.load_adapter(folder), self._servers)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for server in self._servers:
            server.http.close()

    def _server_of(self, call: Call) -> "_VllmServer":
        """An episode keeps to the server that has its earlier turns in its cache."""
        return self._servers[call.slot // NEIGHBOURS % len(self._servers)]

    def _each(self, action: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        return list(self._threads.map(action, items))


class _VllmServer:
    def __init__(self, url: str, settings: VllmSettings) -> None:
        self._url, self._attempts = url.rstrip("/").removesuffix("/v1"), settings.attempts
        key = os.environ.get("VLLM_API_KEY", "").strip()
        if not (key.isascii() and key.isprintable()):
            raise RatchetError("VLLM_API_KEY holds characters that cannot be sent in a header.")
        self.http = httpx.Client(
            base_url=self._url,
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=httpx.Timeout(settings.timeout_seconds, connect=_CONNECT_SECONDS),
            # vLLM closes a connection after 5 idle seconds.
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=None, keepalive_expiry=3),
        )
        self._version: str | None = None
        self._adapter: str | None = None

    def complete(self, call: Call) -> SampledTokens:
        body = call.parameters | {"model": self._adapter, "prompt": call.prompt, "return_token_ids": True}
        try:
            answer = self._ask("/v1/completions", body)
        except OutageError:
            raise
        except RatchetError:
            # A restarted server does not know the adapter, and for that another attempt at the stage is enough.
            self.check_weights()
            raise
        try:
            choice = answer["choices"][0]
            return list(zip(choice["token_ids"], choice["logprobs"]["token_logprobs"], strict=True))
        except (LookupError, TypeError, ValueError) as error:
            raise RatchetError(f"{self._url} does not answer with token ids and log-probabilities.") from error

    def check_log_probs(self) -> None:
        """Check that log-probabilities are taken after the mask, in which case the only allowed token is certain."""
        probe = Call(0, (0,), {"max_tokens": 1, "logprobs": 0, "allowed_token_ids": [1]})
        if any(log_prob < -1e-6 for _, log_prob in self.complete(probe)):
            raise RatchetError(f"Start the vLLM server {self._url} with --logprobs-mode processed_logprobs.")

    def check_weights(self) -> None:
        if self._version and self._ask("/weight_info").get("weight_version") != self._version:
            raise WorkerLostError(
                f"The vLLM server {self._url} no longer holds this run's weights: "
                "it was restarted, or something else uses it too."
            )

    def load_model(self, source: Path | str) -> None:
        self._take_over()
        self._ask("/collective_rpc", {"method": "reload_weights", "kwargs": {"weights_path": str(source)}}, _SHARED)
        self._drop_cache()

    def load_adapter(self, folder: Path) -> None:
        # The adapter is only right on top of the base that was loaded before.
        self.check_weights()
        self._take_over()
        # Under a name that it has seen, vLLM keeps the old adapter.
        adapter = {"lora_name": self._version, "lora_path": str(folder)}
        try:
            self._ask("/v1/load_lora_adapter", adapter, f"{_LORA} {_SHARED}", wants_json=False)
        except RatchetError:
            # A second attempt is refused where only the answer to the first was lost.
            if self._version not in self._adapters():
                raise
        self._adapter = self._version
        self._drop_cache()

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

    def _drop_cache(self) -> None:
        if not self._ask("/reset_prefix_cache?reset_running_requests=true", {}, _DEV_MODE).get("success"):
            raise OutageError(f"The vLLM server {self._url} kept the prefix cache of the old weights.")

    def _ask(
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
            response = self.http.request("GET" if body is None else "POST", path, json=body)
            # vLLM answers 500 when its engine has died, and also when it is well but cannot load the weights.
            if is_temporary(response) and not (response.status_code == 500 and self.http.get("/health").is_success):
                raise AttemptError(f"{response.status_code} {response.reason_phrase}")
        except httpx.HTTPError as error:
            raise AttemptError(type(error).__name__) from error
        return response
