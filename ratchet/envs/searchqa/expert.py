"""An expert that answers only once it has read the answer, and that searches only for words it has seen."""

from collections.abc import Callable, Sequence

from ratchet.envs.base import Advice, Expert, History, Observation
from ratchet.envs.searchqa.corpus import Passage
from ratchet.envs.searchqa.questions import Question
from ratchet.envs.searchqa.session import Retrieved, tagged
from ratchet.envs.searchqa.wording import names_in

MOST_LEADS = 12


class QuestionExpert(Expert):
    """`search` gives passages in full, even where the player is shown previews and must open them."""

    def __init__(self, question: Question, search: Callable[[str], Sequence[Passage]]) -> None:
        self._question, self._search = question, search

    def advise(self, goal: str, history: History, observation: Observation) -> Advice | None:
        taken = [action for _, action in history]
        if tagged("search", goal) not in taken:
            return Advice(tagged("search", goal), "I will start by searching for the question.")
        findings: Retrieved = observation.view
        if findings.are_previews:
            return self._open_one(findings, taken)
        if answer := self._answer_in(findings.passages):
            return Advice(tagged("answer", answer), "What I have read gives the answer.")
        lead = self._lead(findings, taken)
        return Advice(tagged("search", lead), f"I need to know more about {lead}.") if lead else None

    def _answer_in(self, passages: Sequence[Passage]) -> str | None:
        plain = (answer for answer in self._question.golden_answers if answer in ("yes", "no"))
        return next(plain, None) or self._question.answer_in(passages)

    def _lead(self, findings: Retrieved, taken: list[str]) -> str | None:
        leads = [name for name in names_in(findings) if tagged("search", name) not in taken][:MOST_LEADS]
        return next((name for name in leads if self._answer_in(self._search(name))), None)

    def _open_one(self, previews: Retrieved, taken: list[str]) -> Advice | None:
        query = taken[-1].removeprefix("<search>").removesuffix("</search>")
        pages = [page for page in self._search(query) if page.id in (preview.id for preview in previews.passages)]
        for page in pages:
            if self._answer_in([page]) or self._lead(Retrieved((page,)), taken):
                return Advice(tagged("view", page.id), f"The page on {page.title} looks useful.")
        return None
