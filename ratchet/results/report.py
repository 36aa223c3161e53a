"""report.html: one page that needs no network. Only the episode viewer needs scripts."""

from collections.abc import Mapping
from dataclasses import asdict

from ratchet.results.pages import render_page
from ratchet.results.report_curves import HEIGHT, WIDTH, History, curves, drift_charts, journey
from ratchet.results.report_episodes import EpisodeViewer
from ratchet.results.report_keeping import kept_stages
from ratchet.results.report_skills import skill_sections
from ratchet.results.report_time import time_splits
from ratchet.results.summary import Summary
from ratchet.skills.bank import Bank


def render_report(
    summary: Summary, histories: Mapping[str, History], bank: Bank | None = None, viewer: EpisodeViewer | None = None
) -> str:
    trained = dict(zip(summary.rows[1:], summary.trained, strict=True))
    by_env = [(summary.envs[column], history) for stage, history in histories.items() for column in trained[stage]]
    return render_page(
        "report",
        run=summary,
        journey=journey(summary, histories) if histories else None,
        charts={stage: (len(history), curves(history)) for stage, history in histories.items()},
        kept=kept_stages(summary, histories),
        drifts=drift_charts(histories),
        times=time_splits(histories),
        skills=skill_sections(bank, by_env) if bank else [],
        viewer=asdict(viewer or EpisodeViewer()),
        width=WIDTH,
        height=HEIGHT,
    )
