"""A client for the retrieval servers of Search-R1 and SkillRL."""

from typing import Any, Literal

from ratchet.envs.searchqa.corpus import Passage
from ratchet.envs.service import JsonService

Protocol = Literal["search-r1", "skillrl"]


class RetrievalServer:
    def __init__(self, url: str, protocol: Protocol, timeout_seconds: float) -> None:
        self._service, self._protocol = JsonService(url, timeout_seconds), protocol

    def search(self, query: str, limit: int) -> list[Passage]:
        asked = {"queries": [query]} if self._protocol == "search-r1" else {"query": query}
        return self._service.ask(_passages, "POST", json=asked | {"topk": limit, "return_scores": True})[:limit]

    def close(self) -> None:
        self._service.close()


def _passages(answer: Any) -> list[Passage]:
    return [Passage.model_validate({"id": "", **hit["document"]}) for hit in answer["result"][0]]
