"""A bank in use: with the environments that it serves and the embedders that route it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from ratchet.envs.base import Environment, Task
from ratchet.skills.bank import Bank, Decision, Skill
from ratchet.skills.embeddings import Embedder
from ratchet.skills.retrieval import Retriever


@dataclass
class Library:
    bank: Bank
    env: str
    """The environment at hand."""
    envs: Mapping[str, Environment]
    """That one, and any earlier ones whose skills may be audited again."""
    embedder: Callable[[str], Embedder]
    brief: bool
    """Whether prompts have the pocket model's wording."""
    say: Callable[[str], None] = lambda message: None
    decisions: list[Decision] = field(default_factory=list)
    """Those of this stage, in order."""
    _retrievers: dict[str, Retriever] = field(default_factory=dict)

    def retriever(self, env: str) -> Retriever:
        if env not in self._retrievers:
            settings = self.bank.retrieval[env]
            self._retrievers[env] = Retriever(self.envs[env], settings, self.embedder(settings.embedder))
        return self._retrievers[env]

    def shown(self, task: Task) -> list[Skill]:
        active = self.bank.active(self.env) if self.env in self.bank.retrieval else []
        return self.retriever(self.env).retrieve(task, active) if active else []

    def lines(self, skills: Iterable[Skill]) -> tuple[str, ...]:
        return tuple(skill.line(self.brief) for skill in skills)

    def lines_for(self, task: Task) -> tuple[str, ...]:
        return self.lines(self.shown(task))

    def record(self, skill: Skill, decision: Decision) -> None:
        """Every change to a skill's standing goes through here, so none lacks its reason."""
        if decision.op == "retire" or decision.revived:
            skill.active, skill.outdated = decision.revived, len(skill.measurements) + bool(decision.measurement)
        skill.history.append(decision)
        self.decisions.append(decision)
