"""The page's tables, in Markdown."""

import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

from ratchet.config.operations import MOST_SEEDS
from ratchet.results.comparison import ACC, FORGETTING, NEW_TASKS, Difference
from ratchet.results.measured import Cost
from ratchet.results.probe_comparison import UNCLEAR
from study.claims import CLAIMS, SIZES, Claim, Finding, findings, seeds_to_decide
from study.evidence import BASE_LOSS, TURNS, Experiment
from study.plan import LEARNING_RATES, METHODS
from study.records import Record, Results

ENV_TITLES = {"alfworld": "ALFWorld", "webshop": "WebShop", "scienceworld": "ScienceWorld"}
_COST_TITLES = ("Episodes", "Expert tokens", "Seconds")
# Every other measure is a share, and is given in percent.
_AS_THEY_ARE = {TURNS: ".1f", BASE_LOSS: ".2f"}
_UNITS = {TURNS: "turns", BASE_LOSS: "nats"}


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


def training_hours(experiments: Mapping[str, Experiment]) -> str:
    records = (one for experiment in experiments.values() for arm in experiment.records.values() for one in arm)
    return f"{sum(one.cost.seconds for one in records) / 3600:.1f}"


def retention(experiment: Experiment) -> str:
    titles = {NEW_TASKS: "New-task success", FORGETTING: "Forgetting", ACC: "ACC"}
    if experiment.first_summary.probes:
        titles[BASE_LOSS] = "Rise in loss, nats"
    rows = ([METHODS[arm].title, *(_cell(experiment, arm, one) for one in titles)] for arm in experiment.records)
    return table(("Method", *titles.values()), rows)


def by_environment(experiment: Experiment) -> str:
    envs = experiment.first_summary.envs
    rows = (
        [METHODS[arm].title, *(_own_and_final(records, env) for env in envs), *_cost(experiment.cost(arm))]
        for arm, records in experiment.records.items()
    )
    return table(("Method", *(ENV_TITLES[env] for env in envs), *_COST_TITLES), rows)


def one_environment(experiment: Experiment) -> str:
    [env] = experiment.first_summary.envs
    rows = (
        [METHODS[arm].title, _cell(experiment, arm, env), _cell(experiment, arm, TURNS), *_cost(experiment.cost(arm))]
        for arm in experiment.records
    )
    return table(("Method", "Success", "Turns to win", *_COST_TITLES), rows)


def verdict(finding: Finding) -> str:
    if finding.bound is None:
        return f"**{finding.verdict}**"
    measure = finding.claim.measure
    # Rounded up, or the sentence could claim more than the interval does.
    step = {TURNS: 0.1, BASE_LOSS: 0.01}.get(measure, 0.001)
    # No share can rise by more than 100 points, but forgetting can be negative.
    most = math.inf if measure in _UNITS else 2 if measure == FORGETTING else 1
    bound = figure(min(math.ceil(finding.bound / step) * step, most), measure)
    return f"{finding.verdict}: any gain is under {bound} {_UNITS.get(measure, 'points')}"


def claims(all_claims: Sequence[Claim], experiments: Mapping[str, Experiment]) -> str:
    found = {one.claim: one for one in findings(all_claims, experiments)}

    def cells(one: Finding | None) -> list[str]:
        if not one:
            return ["", "", "", "not yet run"]
        holm_p = f"{one.holm_p:.2f}" if one.holm_p >= 0.01 else "<0.01"
        return [str(one.difference.seeds), change(one.difference), holm_p, verdict(one)]

    rows = ([claim.text, *cells(found.get(claim))] for claim in all_claims)
    return table(("Claim", "Seeds", "Difference", "Holm's p", "Verdict"), rows)


def pilot(pilots: Mapping[str, Experiment]) -> str:
    rows = (
        [
            claim.text,
            change(one),
            f"{figure(SIZES[claim.measure], claim.measure)} {_UNITS.get(claim.measure, 'points')}",
            str(seeds_to_decide(one) or f"over {MOST_SEEDS:,}"),
        ]
        for claim in CLAIMS
        if (one := claim.difference(pilots))
    )
    return table(("Claim", "Difference on validation", "Smallest difference of interest", "Seeds needed"), rows)


def tuning(results: Results) -> str:
    chosen = results.rates()
    rows = (
        [METHODS[name].title, *(_bold(figure(success), rate == chosen[name]) for rate, success in tried.items())]
        for name, tried in results.trials().items()
    )
    return table(("Method", *(f"{rate:g}" for rate in LEARNING_RATES)), rows)
