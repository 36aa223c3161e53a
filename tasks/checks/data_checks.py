"""The gate before training: it writes the Data Docs, and a list of what is wrong with the data."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from textwrap import indent
from typing import TYPE_CHECKING

from ratchet.common.errors import RatchetError
from ratchet.storage.files import check_version, read_json, write_json
from ratchet.storage.versions import VERSIONS
from ratchet.tasks.runtime.runtime import Runtime
from ratchet.training.demonstrations import read_demonstrations, replay_all

if TYPE_CHECKING:
    from ratchet.tasks.checks.data_rules import Suite

DATA_DOCS, FINDINGS = "data-docs", "checks.json"
FORMAT_VERSION = VERSIONS["checks.json"]
EXPERT_MIN_COVERAGE = 0.1


def check_data(runtime: Runtime, demonstrations: Mapping[str, Path], banks: Mapping[str, Path], folder: Path) -> None:
    """Write the findings and the Data Docs into `folder`. Both mappings name a file for each environment."""
    # Great Expectations takes seconds to import, and unchanged data needs none of it.
    from ratchet.tasks.checks.expectations import validate_suites

    broken = validate_suites(list(_suites(runtime, demonstrations, banks)), folder / DATA_DOCS)
    write_json(folder / FINDINGS, {"version": FORMAT_VERSION, "suites": broken})


def _suites(runtime: Runtime, demonstrations: Mapping[str, Path], banks: Mapping[str, Path]) -> Iterator["Suite"]:
    from ratchet.tasks.checks import data_rules

    for name in runtime.config.used_envs:
        yield data_rules.task_suite(name, runtime.env(name))
    for name, file in demonstrations.items():
        env, known = runtime.env(name), read_demonstrations(file)
        if known or env.settings.demonstrations:
            with runtime.progress.activity(f"Replaying demonstrations: {name}", len(known)) as activity:
                replays = replay_all(env, known, activity.advance)
            yield data_rules.demonstration_suite(name, env, known, replays)
        least = runtime.config.checks.min_coverage
        if least is None:
            by_expert = not env.settings.demonstrations and (known or env.expert(env.tasks("train")[0]))
            # A user's reward may well refuse a row's bare answer, which is then no demonstration.
            least = EXPERT_MIN_COVERAGE if by_expert and not env.is_chat else 0
        yield data_rules.coverage_suite(name, env, known, least)
    for name, file in banks.items():
        yield data_rules.bank_suite(name, file)


def findings(result: Path) -> dict[str, list[str]]:
    record = read_json(result / FINDINGS)
    check_version(record, FORMAT_VERSION, result / FINDINGS)
    return dict(record["suites"])


def require_passed(result: Path, docs: Path | None = None) -> None:
    """`docs` is a copy of the Data Docs to point to."""
    failed = [
        f"The {suite}:\n" + indent("\n".join(broken), "  ") for suite, broken in findings(result).items() if broken
    ]
    if failed:
        index = (docs or result / DATA_DOCS) / "index.html"
        raise RatchetError("\n".join([f"The data checks failed. The Data Docs are in {index}", *failed]))
