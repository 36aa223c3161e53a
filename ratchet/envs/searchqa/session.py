import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from ratchet.envs.base import Observation, Session
from ratchet.envs.searchqa.corpus import Passage
from ratchet.envs.searchqa.questions import Question


@dataclass(frozen=True, slots=True)
class Retrieved:
    """What a tool has shown."""

    passages: tuple[Passage, ...] = ()
    are_previews: bool = False
    """Whether these are search results, which the player can open by their ids."""


Tool = Callable[[str], tuple[str, Retrieved]]


def tagged(verb: str, argument: str) -> str:
    return f"<{verb}>{argument}</{verb}>"


class QuestionSession(Session):
    """An episode in which the player makes any number of tool calls, and then gives one answer."""

    def __init__(self, question: Question, tools: Mapping[str, Tool]) -> None:
        self.goal, self._question, self._tools = question.question, question, tools
        self._verbs = (*tools, "answer")
        self._templates = tuple(tagged(verb, "…") for verb in self._verbs)
        self.observation = Observation("You have not searched yet.", self._templates, view=Retrieved())

    def step(self, action: str) -> Observation:
        if self.observation.done:
            return self.observation
        call = re.search(rf"<({'|'.join(self._verbs)})>(.*?)</\1>", action, re.DOTALL)
        if call is None or not call[2].strip():
            text = f"Nothing happens. An action is one of {', '.join(self._templates)}."
            self.observation = Observation(text, self._templates, view=Retrieved())
        elif call[1] == "answer":
            right = self._question.is_answered_by(call[2])
            self.observation = Observation("Your answer has been taken.", (), float(right), True, right, Retrieved())
        else:
            text, findings = self._tools[call[1]](call[2].strip())
            self.observation = Observation(tagged("information", f"\n{text}\n"), self._templates, view=findings)
        return self.observation
