"""A pytest plugin that hands xdist the tests in groups, the longest first, so that no core idles at the end.

A group runs in one process. It is a file, whose tests share their runs, unless an `xdist_group` mark names another.
"""

import json
import math
from collections import Counter
from pathlib import Path

import pytest

DURATIONS = Path(__file__).with_name("durations.json")
"""Seconds for each group. They only set the order, so they may be out of date, and a new group simply goes first."""


def pytest_addoption(parser):
    parser.addoption("--record-durations", action="store_true", help=f"Write each group's seconds to {DURATIONS.name}.")


def pytest_configure(config):
    if config.getoption("record_durations") and not is_worker(config):
        config.pluginmanager.register(Recorder())


def is_worker(config):
    return hasattr(config, "workerinput")


def recorded():
    return json.loads(DURATIONS.read_text())


def group_of(item):
    if mark := item.get_closest_marker("xdist_group"):
        return mark.args[0]
    file = item.nodeid.partition("::")[0]
    # A package's tests share its fixtures.
    place = file.rpartition("/")[0] if item.getparent(pytest.Package) else file
    return f"{place} (slow)" if item.get_closest_marker("slow") else place


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    groups, seconds = {item: group_of(item) for item in items}, recorded()
    for item, group in groups.items():
        item.add_marker(pytest.mark.xdist_group(group))
        item.user_properties.append(("group", group))
    if is_worker(config):
        items.sort(key=lambda item: (-seconds.get(groups[item], math.inf), groups[item]))


class Recorder:
    def __init__(self):
        self._seconds = Counter()

    def pytest_runtest_logreport(self, report):
        self._seconds[dict(report.user_properties).get("group")] += report.duration

    def pytest_sessionfinish(self, exitstatus):
        if exitstatus == pytest.ExitCode.OK:
            seconds = recorded() | {group: round(total) for group, total in self._seconds.items()}
            DURATIONS.write_text(json.dumps(seconds, indent=2, sort_keys=True) + "\n")
