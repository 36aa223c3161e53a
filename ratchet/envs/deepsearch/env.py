import re
from pathlib import Path

from pydantic import Field, HttpUrl, IPvAnyNetwork, NonNegativeFloat, PositiveFloat, PositiveInt

from ratchet.envs.base import ANY_NUMBER, Expert, Task
from ratchet.envs.data import DataFolder
from ratchet.envs.deepsearch.browsecomp import encrypted_files, load_encrypted
from ratchet.envs.deepsearch.viewer import PageError, PageViewer
from ratchet.envs.deepsearch.web import CONTROL_QUERY, LocalWeb, OpenWeb
from ratchet.envs.searchqa import importing
from ratchet.envs.searchqa.corpus import Corpus, Passage
from ratchet.envs.searchqa.env import QuestionEnvironment, QuestionSettings
from ratchet.envs.searchqa.expert import QuestionExpert
from ratchet.envs.searchqa.questions import QuestionSets, load_questions, no_questions, question_files, without_copies
from ratchet.envs.searchqa.session import Retrieved, tagged

PREVIEW_CHARACTERS = 160


class DeepSearchSettings(QuestionSettings):
    resource_keys = ("timeout_seconds", "requests_at_once")

    max_turns: PositiveInt = 80
    invalid_penalty: NonNegativeFloat = 0.01
    results: PositiveInt = 5
    """Number of results that a search shows."""
    page_characters: PositiveInt = 4000
    """Number of characters of a page that a view shows."""
    endpoint: HttpUrl | None = None
    """A SearXNG /search address, which may have parameters such as `?engines=bing&language=en`. With one, searches and
    views go to the web and not to the local corpus."""
    timeout_seconds: PositiveFloat = 20
    """Time limit for one search or one view of a page, redirects included."""
    max_page_bytes: PositiveInt = 2_000_000
    """Most bytes that are read of a page that is viewed."""
    allowed_networks: tuple[IPvAnyNetwork, ...] = ()
    """Private networks that the page viewer may reach. Otherwise it reaches only the public internet."""
    requests_at_once: PositiveInt = 16
    """Most requests to the search endpoint and the web that are under way at once."""
    test_share: float = Field(default=0.3, gt=0, le=1)
    """Share of BrowseComp's questions that is kept for testing, since it has no splits. 1 keeps all of them."""


class DeepSearch(QuestionEnvironment):
    Settings = DeepSearchSettings
    settings: DeepSearchSettings
    rules = (
        "Answer the question, which may take many steps. A search lists pages with their addresses, and viewing an "
        "address shows that page. The answer must be only the name, date or phrase that was asked for."
    )
    action_tags = ("search", "view", "answer")

    def __init__(self, settings: DeepSearchSettings, data: DataFolder) -> None:
        super().__init__(settings, data)
        self._secret = bool(encrypted_files(data.path))
        self.sets = load_sets(data.path, settings)
        self.tools = {"search": self._search_tool, "view": self._view_tool}
        self._web: LocalWeb | OpenWeb
        if settings.endpoint:
            viewer = PageViewer(settings.timeout_seconds, settings.max_page_bytes, settings.allowed_networks)
            self._web = OpenWeb(str(settings.endpoint), viewer)
            self.lanes, self.steps_at_once = ANY_NUMBER, settings.requests_at_once
        else:
            self._web = LocalWeb(Corpus(data, alternative="envs.deepsearch.endpoint"))

    def check_reachable(self) -> None:
        self._web.search(CONTROL_QUERY, 1)

    def _search_tool(self, query: str) -> tuple[str, Retrieved]:
        previews = tuple(_cut(page, PREVIEW_CHARACTERS) for page in self._web.search(query, self.settings.results))
        lines = [f"{page.title} (address: {page.id}) {page.text}" for page in previews]
        return "\n".join(lines) or "No page matches.", Retrieved(previews, are_previews=True)

    def _view_tool(self, address: str) -> tuple[str, Retrieved]:
        try:
            page = _cut(self._web.view(address), self.settings.page_characters)
        except PageError as error:
            return f"The page cannot be shown: {error}.", Retrieved()
        return page.contents, Retrieved((page,))

    def expert(self, task: Task) -> Expert | None:
        # Demonstrations are stored as plain text, and must replay alike, which the live web does not allow.
        if self._secret or self.settings.endpoint:
            return None
        return QuestionExpert(self.questions[task.id], lambda query: self._web.search(query, self.settings.results))

    def reportable(self, action: str) -> str:
        if not self._secret:
            return action
        verb = re.match(rf"\s*<({'|'.join(self.action_tags)})>", action)
        return tagged(verb[1], "withheld") if verb else "withheld"

    def close(self) -> None:
        self._web.close()


def _cut(page: Passage, characters: int) -> Passage:
    return Passage(id=page.id, contents=f"{page.title}\n{page.text[:characters]}")


def load_sets(folder: Path, settings: DeepSearchSettings) -> QuestionSets:
    sets = load_encrypted(folder, settings.test_share) if encrypted_files(folder) else load_questions(folder)
    return without_copies(sets) if settings.drop_copies else sets


def import_questions(source: Path, destination: DataFolder) -> str:
    """Import question files and return a summary. An encrypted file is copied without being decrypted."""
    if files := encrypted_files(source):
        return importing.import_sets(load_sets(source, DeepSearchSettings()), files, source, destination)
    if not question_files(source):
        raise no_questions(source, "a spreadsheet whose first row has the columns problem, answer and canary, or for ")
    return importing.import_questions(source, destination)
