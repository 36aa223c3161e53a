"""`run` makes whatever the results lack, and then writes the page. `page` only writes it."""

import argparse
import sys
from pathlib import Path

from ratchet.common.errors import RatchetError
from study import plan
from study.page import write_page
from study.records import COMMITTED, Results
from study.running import Laboratory

PARTS = ("tuning", "pilot", *plan.EXPERIMENTS)
_REPOSITORY = Path(__file__).resolve().parent.parent


def run(given: argparse.Namespace, results: Results) -> None:
    laboratory = Laboratory(given.workspace, results, given.workers)
    laboratory.set_up({"alfworld": given.alfworld, "webshop": given.webshop})
    laboratory.run(plan.tuning())
    rates = results.rates()
    if "pilot" in given.only:
        for name in plan.PILOTED:
            laboratory.run(plan.pilot(name, rates))
    for name in plan.EXPERIMENTS:
        if name in given.only:
            laboratory.run(plan.experiment(name, rates))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m study", description=__doc__)
    parser.add_argument("command", choices=("run", "page"))
    parser.add_argument("--results", type=Path, default=COMMITTED, help="With another folder, the page goes there too.")
    parser.add_argument("--workspace", type=Path, default=_REPOSITORY / ".ratchet/study", help="Made if need be.")
    for env in ("alfworld", "webshop"):
        parser.add_argument(f"--{env}", type=Path, help="The official data to import, as a folder or an archive.")
    parser.add_argument("--workers", type=int, default=2, help="Runs at once.")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="The others need the tuning.")
    given = parser.parse_args()
    results = Results(given.results.resolve())
    try:
        if given.command == "run":
            run(given, results)
        print(f"Wrote {write_page(results)}.")
    except RatchetError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
