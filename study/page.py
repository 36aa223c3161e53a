"""Fills in study/README.md and draws its plot, from the results alone."""

from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ratchet.storage.files import write_text
from study import plan, tables
from study.claims import CLAIMS, SMALL_CLAIMS
from study.evidence import Experiment, with_enough_seeds
from study.plot import draw
from study.records import COMMITTED, Results

PAGE, PLOT = "README.md", "study.png"
_HERE = Path(__file__).resolve().parent


def page_folder(results: Results) -> Path:
    return _HERE if results.folder == COMMITTED else results.folder


def experiments_of(results: Results) -> dict[str, Experiment]:
    rates = results.rates()
    return with_enough_seeds(results, {name: plan.experiment(name, rates) for name in plan.EXPERIMENTS})


def page_text(results: Results, experiments: dict[str, Experiment]) -> str:
    rates = results.rates()
    templates = Environment(loader=FileSystemLoader(_HERE), undefined=StrictUndefined, trim_blocks=True)
    return templates.get_template(f"{PAGE}.jinja").render(
        tables=tables,
        results=results,
        experiments=experiments,
        pilots=with_enough_seeds(results, {name: plan.pilot(name, rates) for name in plan.PILOTED}),
        plan=plan.EXPERIMENTS,
        claims=CLAIMS,
        small_claims=SMALL_CLAIMS,
        plot=PLOT,
        # The readings are of the committed runs, and others may not bear them out.
        with_readings=results.folder == COMMITTED,
    )


def write_page(results: Results) -> Path:
    experiments, folder = experiments_of(results), page_folder(results)
    write_text(folder / PAGE, page_text(results, experiments))
    if chains := [experiments[name] for name in ("chain", "small") if name in experiments]:
        draw(folder / PLOT, chains)
    return folder / PAGE
