"""TSRL: where a task's rollouts fail, imitate an expert on it too, with a weight that falls to zero."""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from ratchet.common.errors import RatchetError
from ratchet.envs.base import Environment
from ratchet.episodes import Group
from ratchet.llm.client import LlmClient
from ratchet.llm.settings import LlmSettings
from ratchet.methods.kind_settings import KindSettings, Needs
from ratchet.methods.supervision.expert_sources import OnlineExpert, OwnSuccesses, counts_as_success
from ratchet.methods.supervision.sft import imitate
from ratchet.training.demonstrations import Demonstration
from ratchet.training.samples import Row
from ratchet.training.settings import TrainSettings
from ratchet.training.stage import Kind, Stage, Step


class TsrlSettings(KindSettings):
    kind: Literal["tsrl"] = "tsrl"
    delta: float = Field(default=0.0, ge=0, le=1)
    """A group triggers supervision when its success rate is at most this."""
    anneal_steps: PositiveInt | None = 100
    """Number of steps over which the weight falls to zero. With null, the weight stays fixed."""
    weight: NonNegativeFloat = 1.0
    """λ, the weight of the imitation loss at the first step."""
    success_score: float | None = Field(default=None, gt=0, le=1)
    """Where rewards are graded, an episode with at least this score counts as a success."""
    source: Literal["buffer", "cached", "solver", "teacher"] = "buffer"
    """What is imitated: demonstrations, the policy's own wins, the environment's expert when asked, or an LLM."""
    teacher: LlmSettings | None = None
    """The endpoint of the LLM that `source: teacher` asks."""
    label_visited: bool | Literal["only"] = False
    """Imitate an online expert's action in each state of one failed rollout, beside its own episode or `only` so."""

    @model_validator(mode="after")
    def _source_has_what_it_needs(self) -> Self:
        if (self.source == "teacher") != (self.teacher is not None):
            raise ValueError("`source: teacher` and `teacher: {url: …, model: …}` go together")
        if self.label_visited and self.source not in ("solver", "teacher"):
            raise ValueError("label_visited needs an expert that can be asked: set source to solver or teacher")
        return self

    def build(self) -> Kind:
        return Tsrl(self)

    def needs(self) -> Needs:
        return Needs(demonstrations=self.source == "buffer")

    def check_environment(self, name: str, env: Environment) -> None:
        if self.source == "solver" and env.expert(env.tasks("train")[0]) is None:
            raise RatchetError(f"{name} has no expert, so TSRL's source cannot be solver. Use cached or teacher.")

    def without_demonstrations(self, name: str, task_count: int, train: TrainSettings) -> Iterable[str]:
        yield f"{name} has no demonstrations, so TSRL will use the policy's own cached successes."
        if (draws := min(train.steps, self.anneal_steps or train.steps) * train.tasks) <= task_count:
            yield (
                f"Those help only when a task comes round again, and {draws:,} draws from {task_count:,} tasks "
                f"bring none back. Lower envs.{name}.train_tasks, or the stage has no supervision."
            )

    def default_search(self, train: TrainSettings) -> dict[str, dict[str, Any]]:
        anneal_steps = {"low": max(train.steps // 5, 1), "high": 4 * train.steps, "log": True}
        return {"delta": {"low": 0, "high": 0.999}, "anneal_steps": anneal_steps}

    def levels(self, train: TrainSettings) -> dict[str, Sequence[float]]:
        return {"delta": [wins / train.group_size for wins in range(train.group_size + 1)]}


def is_triggered(success_rate: float, delta: float) -> bool:
    return success_rate <= delta


def supervision_weight(step: int, anneal_steps: int | None, initial: float = 1.0) -> float:
    return initial * max(0.0, 1 - step / anneal_steps) if anneal_steps else initial


class Tsrl(Kind):
    def __init__(self, settings: TsrlSettings) -> None:
        self.settings, self._own = settings, OwnSuccesses(settings.success_score)
        teacher = LlmClient(settings.teacher) if settings.teacher else None
        self._online = OnlineExpert(teacher, settings.label_visited, settings.success_score)

    def add_samples(self, stage: Stage, step: Step) -> None:
        weight = supervision_weight(step.number, self.settings.anneal_steps, self.settings.weight)
        # Every sampled group counts, since a backbone's filter drops exactly those in which all rollouts failed.
        triggered = [group for group in step.sampled if is_triggered(self._success_rate(group), self.settings.delta)]
        imitate(step, self._lessons(stage, triggered if weight else []), len(step.sampled), weight)
        step.metrics |= {"trigger_rate": len(triggered) / len(step.sampled), "lambda": weight}

    def after_step(self, stage: Stage, step: Step) -> None:
        for group in step.sampled if self._imitates_itself(stage) else ():
            self._own.remember(group, stage.agent.codec)

    def _success_rate(self, group: Group) -> float:
        return fmean(counts_as_success(episode, self.settings.success_score) for episode in group.episodes)

    def _imitates_itself(self, stage: Stage) -> bool:
        return self.settings.source == "cached" or (self.settings.source == "buffer" and not stage.demonstrations)

    def _lessons(self, stage: Stage, groups: Sequence[Group]) -> list[list[Row]]:
        if self._imitates_itself(stage):
            return self._own.lessons(stage, groups)
        if self.settings.source == "buffer":
            return [stage.recorded_rows(group.task) for group in groups]
        return self._online.lessons(stage, groups)

    def state(self) -> dict[str, Any]:
        return {task: [score, own.model_dump()] for task, (score, own) in self._own.best.items()}

    def restore(self, state: dict[str, Any]) -> None:
        self._own.best = {task: (score, Demonstration(**own)) for task, (score, own) in state.items()}
