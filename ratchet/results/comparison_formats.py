"""A comparison as tables, and those as HTML, Markdown, CSV, JSON and LaTeX."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, astuple, dataclass
from datetime import timedelta

from pydantic_core import to_json

from ratchet.common.text import for_latex, for_markdown, for_spreadsheet
from ratchet.config.operations import MOST_SEEDS
from ratchet.probes.readings import metric_name
from ratchet.results.abilities import in_unit
from ratchet.results.comparison import Comparison, Difference, mean_cost
from ratchet.results.measured import Cost
from ratchet.results.pages import render_page
from ratchet.results.power import POWER, has_too_few_tasks, seeds_needed
from ratchet.results.probe_comparison import ProbeDifference
from ratchet.skills.evidence import counted


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    alignment: str
    """One letter for each column: `l` aligns it left, and `r` aligns it right."""
    differences: Sequence[Difference] = ()
    """The difference behind each row, for drawing. It is empty if the rows do not share a scale."""


def tables(comparison: Comparison) -> Iterator[Table]:
    baseline, *others = comparison.arms
    for arm in others:
        if own := [one for one in comparison.differences if one.arm == arm.name]:
            seeds = counted(own[0].seeds, "seed")
            title = f"{arm.name} against {baseline.name}, in % on {baseline.runs[0].summary.split} tasks, {seeds}"
            header = ("measure", baseline.name, arm.name, "difference", "95% interval", "verdict")
            yield Table(title, header, list(map(_row, own)), "lrrrrl", own)
        if probes := [one for one in comparison.probes if one.arm == arm.name]:
            title = f"{arm.name} against {baseline.name} on general ability: loss in nats a token, accuracy in %"
            columns = ("probe", "base", baseline.name, arm.name, "difference", "95% interval", "verdict")
            yield Table(title, columns, list(map(_probe_row, probes)), "lrrrrrl")
    if planned := [one for one in comparison.differences if one.seeds > 1]:
        yield _seeds_table(planned, comparison.detect)
    rows = [(arm.name, *_cost_cells(mean_cost(arm))) for arm in comparison.arms]
    yield Table("Cost of training, for one seed", ("", "episodes", "expert tokens", "time"), rows, "lrrr")


def _seeds_table(differences: Sequence[Difference], points: float) -> Table:
    def cell(one: Difference) -> str:
        if needed := seeds_needed(one.variance, points / 100):
            return str(needed)
        return "too few tasks" if has_too_few_tasks(one.variance, points / 100) else f"over {MOST_SEEDS}"

    cells = {(one.measure, one.arm): cell(one) for one in differences}
    measures, arms = (list(dict.fromkeys(names)) for names in zip(*cells, strict=True))
    rows = [(measure, *(cells.get((measure, arm), "") for arm in arms)) for measure in measures]
    title = f"Seeds needed in all to show a {points:g}-point difference, with {POWER:.0%} power"
    return Table(title, ("measure", *arms), rows, "l" + "r" * len(arms))


def _cost_cells(cost: Cost) -> tuple[str, ...]:
    # An agent that was only evaluated has no training cost.
    if not cost.seconds:
        return ("n/a",) * 3
    if math.isnan(cost.seconds):
        time = "n/a"
    else:
        time = f"{cost.seconds:.1f} s" if cost.seconds < 60 else str(timedelta(seconds=round(cost.seconds)))
    return f"{cost.episodes:,.0f}", f"{cost.expert_tokens:,.0f}", time


def _row(one: Difference) -> tuple[str, ...]:
    change, low, high = (f"{100 * value:+z.1f}" for value in (one.change, *one.interval))
    return one.measure, f"{100 * one.baseline:z.1f}", f"{100 * one.value:z.1f}", change, f"{low} to {high}", one.verdict


def _probe_row(one: ProbeDifference) -> tuple[str, ...]:
    values = (in_unit(value, one.measure) for value in (one.base, one.baseline, one.value))
    change, low, high = (in_unit(value, one.measure, "+") for value in (one.change, *one.interval))
    return f"{one.probe} {one.measure}", *values, change, f"{low} to {high}", one.verdict


def as_html(comparison: Comparison) -> str:
    widest = max(abs(end) for one in comparison.differences for end in one.interval)
    return render_page("comparison", comparison=comparison, tables=list(tables(comparison)), widest=widest)


def as_markdown(comparison: Comparison) -> str:
    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(map(for_markdown, cells))} |"

    parts = []
    for table in tables(comparison):
        rule = "|" + "".join(" --- |" if side == "l" else " ---: |" for side in table.alignment)
        parts += [f"**{for_markdown(table.title)}**", "\n".join([line(table.header), rule, *map(line, table.rows)])]
    return "\n\n".join([*parts, *map(for_markdown, comparison.notes)]) + "\n"


def as_latex(comparison: Comparison) -> str:
    def line(cells: Sequence[str]) -> str:
        # In text, a hyphen is too short for a minus.
        return " & ".join(re.sub(r"(?<!\S)-(?=\d)", "$-$", for_latex(cell)) for cell in cells) + r" \\"

    lines = [r"% Needs \usepackage{booktabs}.", *(f"% {for_latex(note)}" for note in comparison.notes)]
    for table in tables(comparison):
        lines += [r"\begin{table}", r"\centering", rf"\caption{{{for_latex(table.title)}.}}"]
        lines += [rf"\begin{{tabular}}{{{table.alignment}}}", r"\toprule", line(table.header), r"\midrule"]
        lines += [*map(line, table.rows), r"\bottomrule", r"\end{tabular}", r"\end{table}"]
    return "\n".join(lines) + "\n"


def as_csv(comparison: Comparison) -> str:
    """Write a line for each difference, with both sides' costs. Values are fractions, or nats for a loss."""
    costs, baseline = {arm.name: astuple(mean_cost(arm)) for arm in comparison.arms}, comparison.arms[0].name
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(
        [
            *("run", "baseline", "measure", "value", "baseline_value", "difference", "low", "high", "verdict"),
            *("seeds", "tasks"),
            *(f"{side}{cost}" for side in ("", "baseline_") for cost in ("episodes", "expert_tokens", "seconds")),
        ]
    )
    lines: list[tuple[Difference | ProbeDifference, str, int]] = [
        *((one, one.measure, one.tasks) for one in comparison.differences),
        *((one, metric_name(one.probe, one.measure), one.items) for one in comparison.probes),
    ]
    for one, measure, count in lines:
        values = (one.value, one.baseline, one.change, *one.interval)
        names = map(for_spreadsheet, (one.arm, baseline, measure))
        spent = (round(amount, 1) for amount in (*costs[one.arm], *costs[baseline]))
        writer.writerow([*names, *(f"{value:z.6f}" for value in values), one.verdict, one.seeds, count, *spent])
    return text.getvalue()


def as_json(comparison: Comparison) -> str:
    """Values are fractions, or nats for a loss. What is not known, such as the seeds needed after one seed, is null."""
    size = comparison.detect / 100

    def shared(one: Difference | ProbeDifference) -> dict[str, object]:
        low, high = one.interval
        values = {"value": one.value, "baseline_value": one.baseline, "difference": one.change}
        interval = {"low": low, "high": high, "verdict": one.verdict}
        return {"run": one.arm, "measure": one.measure, **values, **interval, "seeds": one.seeds}

    def planned(one: Difference) -> dict[str, object]:
        return {
            "seeds_needed": seeds_needed(one.variance, size) if one.seeds > 1 else None,
            "too_few_tasks": has_too_few_tasks(one.variance, size) if one.seeds > 1 else None,
        }

    whole = {
        "baseline": comparison.arms[0].name,
        "detect": size,
        "power": POWER,
        "differences": [shared(one) | {"tasks": one.tasks} | planned(one) for one in comparison.differences],
        "probes": [{"probe": one.probe} | shared(one) | {"items": one.items} for one in comparison.probes],
        "costs": {arm.name: asdict(mean_cost(arm)) for arm in comparison.arms},
        "notes": comparison.notes,
    }
    return to_json(whole, indent=1, inf_nan_mode="null").decode() + "\n"


FORMATS: dict[str, tuple[str, Callable[[Comparison], str]]] = {
    "html": (".html", as_html),
    "markdown": (".md", as_markdown),
    "csv": (".csv", as_csv),
    "json": (".json", as_json),
    "latex": (".tex", as_latex),
}
