"""The page's tables, in Markdown."""

import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

from ratchet.results.comparison import ACC, FORGETTING, NEW_TASKS, Difference
from ratchet.results.measured import Cost
from ratchet.results.probe_comparison import UNCLEAR
from study.claims import Finding
from study.evidence import DRIFT, TURNS, WITHHELD, Experiment
from study.plan import ANNEAL, ANNEAL_STEPS, DELTA, DELTAS, LEARNING_RATES, METHODS, SETUPS
from study.records import Record, Results, SweepRecord, Trial

ENV_TITLES = {"alfworld": "ALFWorld", "webshop": "WebShop", "scienceworld": "ScienceWorld"}
_COST_TITLES = ("Episodes", "Expert tokens", "Seconds")
# Every other measure is a share, and is given in percent.
_AS_THEY_ARE = {TURNS: ".1f", DRIFT: ".3f"}
_UNITS = {TURNS: "turns", DRIFT: "nats"}


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows))


def figure(value: float, measure: str = "", sign: str = "") -> str:
    scale, digits = (1, _AS_THEY_ARE[measure]) if measure in _AS_THEY_ARE else (100, ".1f")
    return format(scale * value, f"{sign}z{digits}").replace("-", "−")


def change(one: Difference) -> str:
    return f"{figure(one.change, one.measure, '+')} ± {figure(one.half_width, one.measure)}"


def _bold(text: str, is_bold: bool) -> str:
    return f"**{text}**" if is_bold else text


def _cell(experiment: Experiment, arm: str, measure: str) -> str:
    if not (one := experiment.difference(arm, experiment.baseline, measure)):
        return ""
    value = figure(one.value, measure)
    return value if arm == experiment.baseline else f"{value} ({_bold(change(one), one.verdict != UNCLEAR)})"


def _cost(cost: Cost) -> list[str]:
    return [f"{amount:,.0f}" for amount in (cost.episodes, cost.expert_tokens, cost.seconds)]


def _own_and_final(records: Sequence[Record], env: str) -> str:
    summary = records[0].summary
    column = summary.envs.index(env)
    rows = dict.fromkeys([summary.own_rows(column)[-1], len(summary.rows) - 1])
    return " → ".join(figure(fmean(one.summary.success[row][column] for one in records)) for row in rows)


def base_success(experiment: Experiment) -> str:
    summaries = [one.summary for one in experiment.records[experiment.baseline]]
    means = map(fmean, zip(*(one.success[0] for one in summaries), strict=True))
    return ", ".join(f"{figure(mean)} in {ENV_TITLES[env]}" for env, mean in zip(summaries[0].envs, means, strict=True))


def retention(experiment: Experiment) -> str:
    measures = (NEW_TASKS, FORGETTING, ACC)
    rows = ([experiment.title(arm), *(_cell(experiment, arm, one) for one in measures)] for arm in experiment.records)
    return table(("Method", "New-task success", "Forgetting", "ACC"), rows)


def by_environment(experiment: Experiment) -> str:
    envs = experiment.records[experiment.baseline][0].summary.envs
    rows = (
        [experiment.title(arm), *(_own_and_final(records, env) for env in envs), *_cost(experiment.cost(arm))]
        for arm, records in experiment.records.items()
    )
    return table(("Method", *(ENV_TITLES[env] for env in envs), *_COST_TITLES), rows)


def one_environment(experiment: Experiment) -> str:
    def row(arm: str) -> list[str]:
        has_skills = experiment.records[arm][0].summary.success_without_skills
        withheld = _cell(experiment, arm, WITHHELD) if has_skills else ""
        measures = _cell(experiment, arm, experiment.name), withheld, _cell(experiment, arm, TURNS)
        return [experiment.title(arm), *measures, *_cost(experiment.cost(arm))]

    return table(("Method", "Success", "Skills withheld", "Turns to win", *_COST_TITLES), map(row, experiment.records))


def verdict(finding: Finding) -> str:
    if finding.bound is None:
        return f"**{finding.verdict}**"
    measure = finding.claim.measure
    # Rounded up, or the sentence could claim more than the interval does.
    step = 0.1 if measure == TURNS else 0.001
    # No share can rise by more than 100 points, but forgetting can be negative.
    most = math.inf if measure in _UNITS else 2 if measure == FORGETTING else 1
    bound = figure(min(math.ceil(finding.bound / step) * step, most), measure)
    return f"{finding.verdict}: any {finding.claim.effect} is under {bound} {_UNITS.get(measure, 'points')}"


def claims(findings: Sequence[Finding]) -> str:
    rows = (
        [
            one.claim.source,
            one.claim.text,
            change(one.difference),
            verdict(one),
            f"{one.holm_p:.2f}" if one.holm_p >= 0.01 else "<0.01",
        ]
        for one in findings
    )
    return table(("From", "Claim", "Difference", "Verdict", "Holm's p"), rows)


def tuning(results: Results) -> str:
    chosen = results.rates()
    rows = (
        [METHODS[name].title, *(_bold(figure(success), rate == chosen[name]) for rate, success in tried.items())]
        for name, tried in results.trials().items()
    )
    return table(("Method", *(f"{rate:g}" for rate in LEARNING_RATES)), rows)


def sweep(record: SweepRecord) -> str:
    def cell(trial: Trial) -> str:
        scores = " → ".join(map(figure, trial.objective_by_stage))
        return _bold(scores, trial == record.winner())

    by_point = {(trial.settings[DELTA], trial.settings[ANNEAL]): trial for trial in record.trials}
    rows = ([f"{delta:g}", *(cell(by_point[delta, steps]) for steps in ANNEAL_STEPS)] for delta in DELTAS)
    return table(("δ", *(f"{steps} steps" if steps else "λ fixed at 1" for steps in ANNEAL_STEPS)), rows)


def setups(records: Mapping[str, Record]) -> str:
    rows = (
        [SETUPS[name].title, figure(one.summary.acc), figure(one.summary.forgetting or 0), *_cost(one.cost)]
        for name, one in records.items()
    )
    return table(("Set-up", "ACC", "Forgetting", *_COST_TITLES), rows)
