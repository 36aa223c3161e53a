"""Writes new skills from failed training episodes, and rejects drafts that are generic or duplicates."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Self

from pydantic import Field, PositiveInt

from ratchet.common.errors import OutageError
from ratchet.common.settings import Settings
from ratchet.skills.agent_skills import slug
from ratchet.skills.bank import GENERAL, Provenance, Skill
from ratchet.skills.contrast_writer import ContrastWriterSettings, words
from ratchet.skills.embeddings import cosine
from ratchet.skills.experience import EPISODES_PER_TYPE, Attempt, Experience
from ratchet.skills.library import Library, StagePosition
from ratchet.skills.llm_writer import LlmWriterSettings
from ratchet.skills.writing import NoSkillError, SkillDraft, SkillRequest, UnansweredError

WriterSettings = Annotated[ContrastWriterSettings | LlmWriterSettings, Field(discriminator="kind")]
MAX_UNANSWERED_AT_FIRST, MAX_UNANSWERED = 3, 16
"""How many unanswered requests in a row stop the run: before the writer's first answer, and after it."""
MAX_REFUSED = 16
"""An audit stops asking after this many useless drafts, since a large bank can have hundreds of weak skills."""
_FILLER = frozenset(words("a an and are as at be by do for from in is it of on or some that the then to with you your"))


class ExpansionSettings(Settings):
    below_success: float = Field(default=0.4, ge=0, le=1)
    """A new skill may be written for a task type, or a skill's tasks, whose success rate is below this."""
    min_failures: int = Field(default=20, ge=1, le=EPISODES_PER_TYPE)
    """Minimum number of failed training episodes of a weak task type or skill before a skill is written for it."""
    per_audit: PositiveInt = 2
    """Maximum number of new skills that one audit adds."""
    duplicate_cosine: float = Field(default=0.92, gt=0, le=1)
    """A new skill is rejected as a duplicate if its cosine similarity to an existing one is at least this."""


@dataclass(frozen=True)
class SkillGap:
    failures: Sequence[Attempt]
    reason: str
    weak_skill: Skill | None = None

    @classmethod
    def measured(cls, name: str, success: float, failures: Sequence[Attempt], weak_skill: Skill | None = None) -> Self:
        reason = f"Success was {success:.0%} for {name}, and {len(failures)} training episodes had failed."
        return cls(failures, reason, weak_skill)


class Expander:
    def __init__(self, library: Library, settings: ExpansionSettings, writer: WriterSettings) -> None:
        self._library, self.settings, self._writer = library, settings, writer.build()
        self.experience = Experience()
        self.refused = 0
        """Number of attempts in the current audit that gave no new skill."""
        self._said: set[str] = set()
        self._has_answered = False
        self._unanswered: list[UnansweredError] = []

    def require_an_answer(self) -> None:
        """Stop the run if the writer was asked and never answered, so that it cannot pass for a run with a writer."""
        if self._unanswered and not self._has_answered:
            raise self._outage()

    def _outage(self) -> OutageError:
        count, last = len(self._unanswered), self._unanswered[-1]
        how_often = f"to its last {count} questions" if self._has_answered else f"in this stage, of {count} asked for"
        return OutageError(f"The skill writer gave no answer {how_often}: {last}.")

    def expand_some(
        self,
        gaps: Iterable[SkillGap],
        position: StagePosition,
        limit: int | None = None,
        with_trials: bool = False,
    ) -> list[Skill]:
        """Write a skill for each gap in turn, up to the limit. The failures behind a new skill are then forgotten.

        With trials, a task type has only one new skill on trial at a time, so that none can mask another.
        """
        most = min(self.settings.per_audit, self.settings.per_audit if limit is None else limit)
        written: list[Skill] = []
        for gap in gaps:
            if len(written) >= most or self.refused >= MAX_REFUSED:
                break
            # Skills that are shown together share their failures, which one new skill answers for all.
            left = self.experience.still_kept(gap.failures)
            if not left or len(left) < min(len(gap.failures), self.settings.min_failures):
                continue
            task_type = Counter(failure.type for failure in left).most_common(1)[0][0]
            on_trial = {skill.type for skill in self._library.bank.active(self._library.env) if skill.is_unproven}
            if with_trials and task_type in on_trial:
                continue
            if skill := self._expand(replace(gap, failures=left), task_type, position):
                skill.provenance.needs_trial = with_trials
                written.append(skill)
                self.experience.forget(left)
        return written

    def _expand(self, gap: SkillGap, task_type: str, position: StagePosition) -> Skill | None:
        library = self._library
        request = SkillRequest(
            task_type,
            [failure for failure in gap.failures if failure.type == task_type],
            self.experience.wins.get(task_type, []),
            gap.weak_skill,
            library.bank.of(library.env),
            library.brief,
            [win for name, wins in self.experience.wins.items() if name != task_type for win in wins],
        )
        try:
            skill = self._write(request, position)
        except NoSkillError as error:
            self.refused += 1
            if (message := f"Step {position.step}: no new skill for {task_type}: {error}.") not in self._said:
                self._said.add(message)
                library.say(message)
            return None
        library.bank.add_all([skill])
        library.record([skill], position, "expand", gap.reason)
        return skill

    def _draft(self, request: SkillRequest) -> tuple[SkillDraft, Sequence[Attempt]]:
        try:
            answer = self._writer.write(request)
        except UnansweredError as error:
            self._unanswered.append(error)
            if len(self._unanswered) >= (MAX_UNANSWERED if self._has_answered else MAX_UNANSWERED_AT_FIRST):
                raise self._outage() from error
            raise
        self._has_answered, self._unanswered = True, []
        return answer

    def _write(self, request: SkillRequest, position: StagePosition) -> Skill:
        draft, read = self._draft(request)
        provenance = Provenance(
            source=self._writer.name,
            stage=position.stage,
            step=position.step,
            tasks=tuple(dict.fromkeys(attempt.task for attempt in read)),
            weak_skill=request.weak_skill.id if request.weak_skill else None,
        )
        env = self._library.env
        skill = Skill(
            id=slug(f"{env.rpartition(':')[2]} {draft.title}"),
            env=env,
            type=request.type,
            provenance=provenance,
            **draft.model_dump(),
        )
        if _is_generic(skill, read):
            raise NoSkillError(f"{skill.title!r} is generic: it names nothing from the episodes' goals or actions")
        if twin := next((other for other in request.existing if self._are_alike(skill, other)), None):
            raise NoSkillError(f"{skill.title!r} repeats {twin.id}")
        return skill

    def _are_alike(self, skill: Skill, other: Skill) -> bool:
        embed, brief = self._library.retriever(skill.env).embed, self._library.brief
        same_title = skill.title.casefold().split() == other.title.casefold().split()
        # The pocket model sees only a skill's brief, which different principles can share.
        looks_the_same = other.type in (skill.type, GENERAL) and skill.line(brief) == other.line(brief)
        return same_title or looks_the_same or cosine(embed, skill.text, other.text) >= self.settings.duplicate_cosine


def _is_generic(skill: Skill, read: Sequence[Attempt]) -> bool:
    texts = [text for attempt in read for text in (attempt.goal, *(move.action or "" for move in attempt.moves))]
    return not (set(words(skill.principle)) - _FILLER) & set(words(" ".join(texts)))
