"""report.html: one page that needs no network and no script."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from jinja2 import Environment, PackageLoader, StrictUndefined

from ratchet.results.report_drift import drift_charts
from ratchet.results.report_skills import skill_sections
from ratchet.results.summary import Summary
from ratchet.skills.bank import Bank

WIDTH, HEIGHT = 300, 140
CURVES = {
    "success": "training success",
    "validation/success": "validation success",
    "trigger_rate": "trigger rate",
    "lambda": "λ",
}
_NOISY = ("success", "trigger_rate")


@dataclass(frozen=True)
class Curve:
    title: str
    style: int
    points: str


def curves(history: Sequence[Mapping[str, float]]) -> list[Curve]:
    drawn = []
    for style, (metric, title) in enumerate(CURVES.items()):
        steps = [step for step, metrics in enumerate(history) if metric in metrics]
        values = [history[step][metric] for step in steps]
        if metric in _NOISY:
            values = [fmean(values[max(place - 2, 0) : place + 3]) for place in range(len(values))]
        points = [
            f"{WIDTH * step / max(len(history) - 1, 1):.1f},{HEIGHT * (1 - min(value, 1)):.1f}"
            for step, value in zip(steps, values, strict=True)
        ]
        if points:
            # The first point twice, so that a curve of one step still shows as a dot.
            drawn.append(Curve(title, style, " ".join([points[0], *points])))
    return drawn


def render_report(
    summary: Summary, histories: Mapping[str, Sequence[Mapping[str, float]]], bank: Bank | None = None
) -> str:
    """`bank` is the last stage's."""
    templates = Environment(
        loader=PackageLoader("ratchet.results", "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    charts = {stage: (len(history), curves(history)) for stage, history in histories.items()}
    trained = dict(zip(summary.rows[1:], summary.trained, strict=True))
    by_env = [(summary.envs[column], history) for stage, history in histories.items() for column in trained[stage]]
    skills = skill_sections(bank, by_env) if bank else []
    page = templates.get_template("report.html.jinja")
    return page.render(
        run=summary, charts=charts, skills=skills, drifts=drift_charts(histories), width=WIDTH, height=HEIGHT
    )
