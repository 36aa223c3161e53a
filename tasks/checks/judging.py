"""Tries a judge on labelled episodes, on request and before training."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial

from ratchet.config.loading import env_settings
from ratchet.config.schema import envs_of
from ratchet.config.workspace import Workspace
from ratchet.envs.base import EnvSettings
from ratchet.envs.registry import BENCHMARKS
from ratchet.envs.supervised import open_supervised
from ratchet.judges.labelled import SHIPPED, JudgedTurn, LabelledEpisode, read_labelled, scores
from ratchet.judges.llm import LlmJudge
from ratchet.judges.roles import Judge, Role
from ratchet.llm.client import LlmError
from ratchet.methods.credit.turn_credit import JudgedSettings
from ratchet.tasks.runtime.runtime import Runtime

LEAST_F1 = 0.5
"""The least F1 on regressions in wins. In the paper, a judge at 0.86 helped, and one at 0.29 was worse than none."""
SETBACK = -0.25
"""A scalar judge's number at which an action is taken to have been called a regression."""
_WITHOUT_JAVA = ("alfworld", "webshop", "searchqa")


def compare(
    workspace: Workspace,
    judge: Judge,
    labelled: Sequence[LabelledEpisode],
    scalar: bool,
    envs: Mapping[str, EnvSettings],
) -> list[JudgedTurn]:
    """An environment that `envs` lacks has the settings of params.yaml."""
    comparisons: list[JudgedTurn] = []
    for name, data in dict.fromkeys((one.env, one.data) for one in labelled):
        ours = [one for one in labelled if (one.env, one.data) == (name, data)]
        # The shipped labels are of the environments as they come, whatever the workspace has set.
        written = envs.get(name) or env_settings(workspace.root, name)
        settings = type(written)(data=data) if data == "sample" else written.model_copy(update={"data": data})
        with closing(open_supervised(partial(workspace.open_environment, name, settings))) as env:
            episodes = [one.played(env) for one in ours]
            said = iter(map(_as_role, judge.numbers(env, episodes)) if scalar else judge.roles(env, episodes))
        for one, episode in zip(ours, episodes, strict=True):
            comparisons += [("won" if episode.success else "lost", label, next(said)) for _, label in one.turns]
    return comparisons


def _as_role(number: float | None) -> Role | None:
    if number is None:
        return None
    return "regression" if number <= SETBACK else "no_progress"


def settle_thinking(judge: Judge) -> str | None:
    """Let an LLM judge think if its model can, and return what the user should be told of that."""
    if not isinstance(judge, LlmJudge):
        return None
    try:
        thinking = judge.let_think()
    except LlmError as error:
        return f"Warning: it is not known whether the judge thinks before it answers: {error}."
    if thinking == "without the schema":
        return (
            "The judge's server lets it think only when no schema is enforced, so none is. Replies are still checked."
        )
    if thinking == "never":
        return (
            "Warning: the judge does not think before it answers, as far as its replies show. In the TRIAGE paper, "
            "such a judge was worse than none. Serve a reasoning model with thinking on."
        )
    return None


def judge_warnings(runtime: Runtime) -> Iterator[str]:
    judged = [
        (stage, credit)
        for stage in runtime.config.stages
        if isinstance(credit := stage.method.credit, JudgedSettings) and credit.weight
    ]
    for name in envs_of(stage for stage, credit in judged if credit.judge.kind == "embedded"):
        if (runtime.config.envs[name].use or name) not in BENCHMARKS and not runtime.env(name).overrides("progress"):
            yield (
                f"Warning: {name} defines no `progress`, so the embedded judge sees a regression only in an invalid or "
                "repeated action, a falling score or a lost ending."
            )
    asked = dict.fromkeys((credit.judge, credit.asks_for_numbers) for _, credit in judged if credit.judge.kind == "llm")
    for settings, scalar in asked:
        judge = settings.build(runtime.workspace.private, runtime.progress.say)
        if note := settle_thinking(judge):
            yield note
        labelled = [one for one in read_labelled(SHIPPED) if one.env in _WITHOUT_JAVA]
        f1 = scores(compare(runtime.workspace, judge, labelled, scalar, {}))["won"]["regression"].f1 or 0
        if f1 < LEAST_F1:
            yield (
                f"Warning: the judge misses regressions within won episodes (F1 {f1:.2f} on Ratchet's model-labelled "
                "set), and a weak judge is worse than none. `ratchet judge` has the details."
            )
