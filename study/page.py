"""Fills in study/README.md and draws its plot, from the results alone."""

from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ratchet.storage.files import write_text
from study import tables
from study.claims import CLAIMS, findings
from study.evidence import Experiment, finished_experiments
from study.plan import EXPERIMENTS
from study.plot import draw
from study.records import COMMITTED, Results

PAGE, PLOT = "README.md", "study.png"
_HERE = Path(__file__).resolve().parent


def page_folder(results: Results) -> Path:
    return _HERE if results.folder == COMMITTED else results.folder


def page_text(results: Results, experiments: dict[str, Experiment]) -> str:
    templates = Environment(loader=FileSystemLoader(_HERE), undefined=StrictUndefined, trim_blocks=True)
    return templates.get_template(f"{PAGE}.jinja").render(
        tables=tables,
        results=results,
        experiments=experiments,
        unfinished=[name for name in EXPERIMENTS if name not in experiments],
        claims=CLAIMS,
        findings=findings(experiments),
        sweep=results.finished_sweep(),
        setups=results.finished_setups(),
        plot=PLOT,
        # The readings are of the committed runs, and others may not bear them out.
        with_readings=results.folder == COMMITTED,
    )


def write_page(results: Results) -> Path:
    experiments, folder = finished_experiments(results), page_folder(results)
    write_text(folder / PAGE, page_text(results, experiments) + "\n")
    if chains := [experiments[name] for name in ("chain", "reversed") if name in experiments]:
        draw(folder / PLOT, chains)
    return folder / PAGE
