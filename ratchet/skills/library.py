"""A skill bank in use, with the environments that it serves and the embedders that retrieve from it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from ratchet.envs.base import Environment, Task
from ratchet.skills.bank import Bank, Decision, Estimate, Measurement, Operation, Skill
from ratchet.skills.embeddings import Embedder
from ratchet.skills.retrieval import Retriever


@dataclass(frozen=True)
class StagePosition:
    seed: int
    stage: str
    step: int
    """Number of the stage's steps that have been taken."""

    def __repr__(self) -> str:
        # Seeds are derived from this text, so any change to it changes the tasks and episodes of every audit.
        return f"Moment(seed={self.seed!r}, stage={self.stage!r}, step={self.step!r})"


@dataclass
class Library:
    bank: Bank
    env: str
    """The name of the environment that is being trained or evaluated."""
    envs: Mapping[str, Environment]
    """The current environment, and any earlier ones whose skills may be audited again."""
    embedder: Callable[[str], Embedder]
    brief: bool
    """Whether prompts have the pocket model's wording."""
    say: Callable[[str], None] = lambda message: None
    decisions: list[Decision] = field(default_factory=list)
    _retrievers: dict[str, Retriever] = field(default_factory=dict)

    def retriever(self, env: str) -> Retriever:
        if env not in self._retrievers:
            settings = self.bank.retrieval[env]
            self._retrievers[env] = Retriever(self.envs[env], settings, self.embedder(settings.embedder), self.say)
        return self._retrievers[env]

    def shown(self, task: Task, env: str, also: Sequence[Skill] = ()) -> list[Skill]:
        """Retrieve the skills that a task is shown. The retired skills in `also` are treated as active."""
        skills = self.bank.of(env) if env in self.bank.retrieval else []
        active = {skill.id for skill in skills if skill.active} | {skill.id for skill in also}
        return self.retriever(env).retrieve(task, skills, active) if active else []

    def lines(self, skills: Iterable[Skill]) -> tuple[str, ...]:
        return tuple(skill.line(self.brief) for skill in skills)

    def lines_for(self, task: Task) -> tuple[str, ...]:
        return self.lines(self.shown(task, self.env))

    def record(
        self,
        skills: Iterable[Skill],
        position: StagePosition,
        op: Operation,
        reason: str,
        measurement: Measurement | None = None,
        contribution: float | None = None,
        in_training: Estimate | None = None,
    ) -> None:
        """Record a decision with its reason, and apply it. Every retirement and revival goes through here."""
        for skill in skills:
            decision = Decision(
                stage=position.stage,
                step=position.step,
                skill=skill.id,
                op=op,
                reason=reason,
                measurement=measurement,
                in_training=in_training,
                contribution=contribution,
                exposure=skill.exposure,
                revived=op == "retain" and not skill.active,
            )
            skill.history.append(decision)
            self.decisions.append(decision)
            if op == "retire" or decision.revived:
                skill.active = decision.revived
            if op == "retire":
                skill.outdate()
