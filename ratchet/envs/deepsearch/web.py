"""Where pages come from: a local corpus, or a SearXNG endpoint and the pages that it finds."""

from collections.abc import Iterable, Sequence
from typing import Any

import httpx

from ratchet.common.http_calls import AttemptError
from ratchet.envs.deepsearch.viewer import PageError, PageViewer
from ratchet.envs.searchqa.corpus import Corpus, Passage
from ratchet.envs.service import JsonService

CONTROL_QUERY = "test"
"""Any search engine that works finds something for this query."""


class LocalWeb:
    """Searches and views a local corpus, in which a page's address is its id. Nothing reaches the network."""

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
    def __init__(self, endpoint: str, viewer: PageViewer) -> None:
        self._service, self._viewer = JsonService(endpoint, viewer.timeout_seconds), viewer
        named = httpx.URL(endpoint).params.get("engines", "").lower().split(",")
        self._engines = {name.strip() for name in named} - {""}

    def search(self, query: str, limit: int) -> list[Passage]:
        def read(answer: Any) -> list[Passage]:
            if not answer["results"]:
                self._require_a_working_engine(query, answer.get("unresponsive_engines") or ())
            return [_page(hit["url"], hit.get("title") or "", hit.get("content") or "") for hit in answer["results"]]

        return self._service.ask(read, "GET", params={"q": query, "format": "json"})[:limit]

    def _require_a_working_engine(self, query: str, unresponsive: Iterable[Sequence[str]]) -> None:
        """SearXNG answers 200 even when every engine is down, and one of its many engines nearly always is."""
        down = {name.lower() for name, *_ in unresponsive}
        if self._engines:
            all_are_down = self._engines <= down
        else:
            # The answer does not list the engines that worked, so a query that must find something has to tell.
            all_are_down = len(down) > 1 and (query == CONTROL_QUERY or not self.search(CONTROL_QUERY, 1))
        if all_are_down:
            raise AttemptError(f"its engines did not answer ({', '.join(sorted(down))})")

    def view(self, address: str) -> Passage:
        return _page(address, *self._viewer.view(address))

    def close(self) -> None:
        self._service.close()


def _page(address: str, title: str, text: str) -> Passage:
    return Passage(id=address, contents=f"{' '.join(title.split())}\n{text}")
