"""Runs suites with Great Expectations, and writes its Data Docs."""

import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import great_expectations as gx
import pandas as pd
from great_expectations.data_context.types.base import (
    DataContextConfig,
    InMemoryStoreBackendDefaults,
    ProgressBarsConfig,
)

from ratchet.tasks.checks.data_rules import Suite

ROWS_NAMED = 5


def validate_suites(suites: Sequence[Suite], docs: Path) -> dict[str, list[str]]:
    """Run the suites, write Data Docs to `docs`, and return each suite's messages about the rules that it breaks."""
    site = {
        "class_name": "SiteBuilder",
        "show_how_to_buttons": False,
        "store_backend": {"class_name": "TupleFilesystemStoreBackend", "base_directory": str(docs)},
        "site_index_builder": {"class_name": "DefaultSiteIndexBuilder"},
    }
    settings = DataContextConfig(
        store_backend_defaults=InMemoryStoreBackendDefaults(),
        progress_bars=ProgressBarsConfig(globally=False),
        analytics_enabled=False,
    )
    context = gx.get_context(project_config=settings, mode="ephemeral")
    context.add_data_docs_site("data", site)
    source = context.data_sources.add_pandas("ratchet")
    broken = {}
    for number, suite in enumerate(suites, start=1):
        # The name becomes a path in the Data Docs.
        name = f"{number}_{re.sub(r'[^A-Za-z0-9]+', '_', suite.name)[:80]}"
        batch = source.add_dataframe_asset(name).add_batch_definition_whole_dataframe("rows")
        rules = [rule.copy(update={"meta": {"rule": sentence}}) for sentence, rule in suite.rules.items()]
        definition = gx.ValidationDefinition(
            name=name, data=batch, suite=context.suites.add(gx.ExpectationSuite(name, rules))
        )
        frame = pd.DataFrame(suite.rows, columns=[*suite.columns], dtype=object)
        frame.index += 1
        outcome = context.validation_definitions.add(definition).run(
            batch_parameters={"dataframe": frame}, result_format="SUMMARY"
        )
        broken[suite.name] = ["\n".join(_explain(one, frame)) for one in outcome.results if not one.success]
    context.build_data_docs(["data"])
    _remove_unshown_files(docs)
    return broken


def _remove_unshown_files(docs: Path) -> None:
    """Great Expectations adds megabytes of fonts and pictures, which every run would keep and upload."""
    # The pages fall back on the system's fonts.
    shutil.rmtree(docs / "static" / "fonts")
    pages = b"".join(page.read_bytes() for page in docs.rglob("*.html"))
    for picture in list((docs / "static" / "images").iterdir()):
        if f"static/images/{picture.name}".encode() not in pages:
            picture.unlink()


def _explain(outcome: Any, frame: pd.DataFrame) -> Iterator[str]:
    rule, result = outcome.expectation_config, outcome.result
    count = f"{result['unexpected_count']:,} of {len(frame):,} rows" if "unexpected_count" in result else "the data"
    yield f"Expected: {rule.meta['rule']}. Not so in {count}."
    shown = list(dict.fromkeys([frame.columns[0], rule.kwargs.get("column", frame.columns[0])]))
    for row in result.get("partial_unexpected_index_list", ())[:ROWS_NAMED]:
        yield f"  row {row}: " + ", ".join(f"{column} {_quoted(frame.at[row, column])}" for column in shown)


def _quoted(value: object) -> str:
    return "missing" if value is None else repr(value)[:300]
