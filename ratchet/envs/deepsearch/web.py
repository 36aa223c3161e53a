"""Where pages come from: a local corpus, or a SearXNG endpoint and the pages that it finds."""

from typing import Any

from ratchet.envs.deepsearch.viewer import PageError, Viewer
from ratchet.envs.searchqa.corpus import Corpus, Passage
from ratchet.envs.service import JsonService, NoAnswerError


class LocalWeb:
    """A page's address is its id in the corpus. Nothing reaches the network."""

    def __init__(self, corpus: Corpus) -> None:
        self._corpus = corpus

    def search(self, query: str, limit: int) -> list[Passage]:
        return self._corpus.search(query, limit)

    def view(self, address: str) -> Passage:
        if page := self._corpus.find(address):
            return page
        raise PageError("there is no such page")

    def close(self) -> None:
        self._corpus.close()


class OpenWeb:
    def __init__(self, endpoint: str, viewer: Viewer) -> None:
        self._service, self._viewer = JsonService(endpoint, viewer.timeout_seconds), viewer

    def search(self, query: str, limit: int) -> list[Passage]:
        return self._service.ask(_results, "GET", params={"q": query, "format": "json"})[:limit]

    def view(self, address: str) -> Passage:
        return _page(address, *self._viewer.view(address))

    def close(self) -> None:
        self._service.close()


def _results(answer: Any) -> list[Passage]:
    # SearXNG answers 200 even when the engines behind it are down or have rate-limited it.
    if not answer["results"] and answer.get("unresponsive_engines"):
        raise NoAnswerError("it found nothing, and some of its engines did not answer")
    return [_page(hit["url"], hit.get("title") or "", hit.get("content") or "") for hit in answer["results"]]


def _page(address: str, title: str, text: str) -> Passage:
    return Passage(id=address, contents=f"{' '.join(title.split())}\n{text}")
