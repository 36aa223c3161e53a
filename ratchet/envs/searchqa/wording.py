"""Words question tasks. A policy that cannot write freely may search for, or answer with, a name or number it saw."""

import re

from ratchet.envs.base import Observation, Wording
from ratchet.envs.searchqa.session import Retrieved, tagged

BRIEF_WORDS = 40
_NAME = re.compile(r"[A-Z][\w'-]*(?: [A-Z][\w'-]*)*|\d[\d,.]*\d|\d")


def names_in(findings: Retrieved) -> list[str]:
    texts = (text for passage in findings.passages for text in (passage.title, passage.text))
    return list(dict.fromkeys(name for text in texts for name in _NAME.findall(text)))


def _shortlist(goal: str, findings: Retrieved) -> dict[str, str]:
    actions = {"search": tagged("search", goal)}
    for name in names_in(findings):
        actions |= {f"{verb} {name.lower()}": tagged(verb, name) for verb in ("search", "answer")}
    if findings.are_previews:
        actions |= {f"view {passage.title.lower()}": tagged("view", passage.id) for passage in findings.passages[::-1]}
    return actions


class FullQuestionWording(Wording):
    def choices(self, goal: str, observation: Observation) -> dict[str, str]:
        return {action: action for action in _shortlist(goal, observation.view).values()}

    def menu(self, goal: str, observation: Observation) -> str:
        return ""


class BriefQuestionWording(Wording):
    def goal(self, goal: str) -> str:
        return goal.lower().removesuffix("?")

    def text(self, observation: Observation) -> str:
        findings: Retrieved = observation.view
        texts = (passage.title if findings.are_previews else passage.text for passage in findings.passages)
        return " ; ".join(" ".join(text.lower().split()[:BRIEF_WORDS]) for text in texts) or "nothing"

    def choices(self, goal: str, observation: Observation) -> dict[str, str]:
        return _shortlist(goal, observation.view)
