from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import accumulate

from pydantic import HttpUrl, NonNegativeFloat, PositiveFloat, PositiveInt

from ratchet.envs.base import ANY_NUMBER, Environment, EnvSettings, Expert, Observation, Session, Split, Task
from ratchet.envs.data import DataFolder
from ratchet.envs.searchqa.corpus import Corpus, Passage
from ratchet.envs.searchqa.expert import QuestionExpert
from ratchet.envs.searchqa.questions import Question, QuestionSets, load_questions, without_copies
from ratchet.envs.searchqa.server import Protocol, RetrievalServer
from ratchet.envs.searchqa.session import QuestionSession, Retrieved, Tool
from ratchet.envs.searchqa.wording import BriefQuestionWording, FullQuestionWording

# A skill that is written for one set also serves the others with as many hops, most of which are for testing only.
_ONE_HOP_SETS = ("one_hop", "nq", "triviaqa", "popqa")
_MORE_HOPS_SETS = ("two_hops", "hotpotqa", "2wikimultihopqa", "musique", "bamboogle")
_ONE_HOP = ("direct_retrieval", "entity_attribute_lookup", *_ONE_HOP_SETS)
_MORE_HOPS = ("multi_hop_reasoning", "compare", "comparison", *_MORE_HOPS_SETS)
SKILL_TYPES = dict.fromkeys(_ONE_HOP_SETS, _ONE_HOP) | dict.fromkeys(_MORE_HOPS_SETS, _MORE_HOPS)


class QuestionEnvironment(Environment):
    """Questions that are answered with tools, and scored by exact match. A task's type is its question set."""

    full_wording = FullQuestionWording()
    brief_wording = BriefQuestionWording()
    sets: QuestionSets
    tools: Mapping[str, Tool]

    def all_tasks(self, split: Split) -> Sequence[Task]:
        return [Task(task_id, task_id.partition("/")[0]) for task_id in self.sets[split]]

    @cached_property
    def questions(self) -> dict[str, Question]:
        return {task_id: question for part in self.sets.values() for task_id, question in part.items()}

    def start(self, task: Task) -> Session:
        return QuestionSession(self.questions[task.id], self.tools)

    def progress(self, task: Task, goal: str, observations: Sequence[Observation]) -> Sequence[float]:
        """Progress is 0 until a passage has shown the answer, and 1 from then on."""
        question = self.questions[task.id]
        shown = (question.answer_in(observation.view.passages) is not None for observation in observations)
        return list(accumulate(map(float, shown), max))

    def skill_types(self, task: Task) -> tuple[str, ...]:
        return SKILL_TYPES.get(task.type, _ONE_HOP + _MORE_HOPS)

    def reward(self, final: Observation) -> float:
        return float(final.success)


class QuestionSettings(EnvSettings):
    drop_copies: bool = False
    """Whether a question that is in several splits is kept only in the last of train, validation and test. Otherwise
    the data checks refuse it."""


class SearchQaSettings(QuestionSettings):
    resource_keys = ("timeout_seconds", "requests_at_once")

    max_turns: PositiveInt = 4
    invalid_penalty: NonNegativeFloat = 0.01
    passages: PositiveInt = 3
    """Number of passages that a search returns."""
    retriever: HttpUrl | None = None
    """A retrieval server's /retrieve address, to use in place of the embedded BM25."""
    protocol: Protocol = "search-r1"
    """The retriever's request format: `search-r1` posts a list of queries, and `skillrl` one query."""
    timeout_seconds: PositiveFloat = 30
    """Time limit for one request to the retriever."""
    requests_at_once: PositiveInt = 64
    """Most requests to the retriever that are under way at once."""


class SearchQa(QuestionEnvironment):
    Settings = SearchQaSettings
    rules = (
        "Answer the question. A search returns a few passages, and you may search again before you answer. "
        "The answer must be only the name, date or phrase that was asked for."
    )
    action_tags = ("search", "answer")

    def __init__(self, settings: SearchQaSettings, data: DataFolder) -> None:
        super().__init__(settings, data)
        sets = load_questions(data.path)
        self.sets, self.tools = without_copies(sets) if settings.drop_copies else sets, {"search": self._search_tool}
        self._retriever: Corpus | RetrievalServer
        if settings.retriever:
            self._retriever = RetrievalServer(str(settings.retriever), settings.protocol, settings.timeout_seconds)
            self.lanes, self.steps_at_once = ANY_NUMBER, settings.requests_at_once
        else:
            self._retriever = Corpus(data, alternative="envs.searchqa.retriever")
        self._search = lru_cache(maxsize=4096)(lambda query: tuple(self._retriever.search(query, settings.passages)))

    def check_reachable(self) -> None:
        self._search("test")

    def _search_tool(self, query: str) -> tuple[str, Retrieved]:
        found: tuple[Passage, ...] = self._search(query)
        lines = [f"Doc {number} (Title: {passage.title}) {passage.text}" for number, passage in enumerate(found, 1)]
        return "\n".join(lines) or "No passage matches.", Retrieved(found)

    def expert(self, task: Task) -> Expert:
        return QuestionExpert(self.questions[task.id], self._search)

    def forget(self) -> None:
        self._search.cache_clear()

    def close(self) -> None:
        self._retriever.close()
