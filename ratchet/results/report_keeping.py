"""What the report shows of each stage's watch over earlier environments and probes: curves, and what was done."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ratchet.probes.readings import Measure
from ratchet.results.abilities import in_unit, unit_of
from ratchet.results.report_curves import HEIGHT, WIDTH, History, logged_names
from ratchet.results.summary import Summary

_PROBE, _CHANGE, _PLAYED = "probe:", "earlier/change/", "retention/played/"


@dataclass(frozen=True)
class Validated:
    """One validation of an earlier environment or a probe, against the level that it is held to."""

    step: int
    value: float
    change: float
    margin: float
    """Half the width of the change's interval, which is infinite for a single task."""
    slipped: bool


@dataclass(frozen=True)
class KeptChart:
    title: str
    measure: Measure
    steps: int
    during: list[Validated]
    repaired: Validated | None

    @property
    def shown(self) -> list[Validated]:
        return [*self.during, *filter(None, [self.repaired])]

    @property
    def reach(self) -> float:
        """The change at the top of the chart. It is never so small that noise would look like a collapse."""
        sizes = (abs(one.change) + (one.margin if math.isfinite(one.margin) else 0) for one in self.shown)
        return max(0.1, *sizes)

    def x(self, step: int) -> float:
        return round(WIDTH * step / self.steps, 1)

    def y(self, change: float) -> float:
        return round(HEIGHT * (1 - min(max(change / self.reach, -1), 1)) / 2, 1)

    def label(self, change: float) -> str:
        return in_unit(change, self.measure, "+")

    def text(self, one: Validated) -> str:
        measure = self.measure
        margin = f" ± {in_unit(one.margin, measure)}" if math.isfinite(one.margin) else ""
        return f"{in_unit(one.value, measure)}, a change of {self.label(one.change)}{margin} {unit_of(measure)}"


@dataclass(frozen=True)
class KeptStage:
    name: str
    went_back_to: int | None
    sentences: list[str]
    charts: list[KeptChart]


def kept_stages(summary: Summary, histories: Mapping[str, History]) -> list[KeptStage]:
    """Leave out the stages that neither validated nor protected anything earlier."""
    measures = {f"{_PROBE}{probe.name}": probe.measure for probe in summary.probes}
    stages = (_kept_stage(name, history, measures) for name, history in histories.items() if history)
    return [stage for stage in stages if stage.sentences or stage.charts]


def _kept_stage(name: str, history: History, measures: Mapping[str, Measure]) -> KeptStage:
    last, charts = history[-1], []
    repair_steps = int(last.get("ratchet/repair_steps", 0))
    for subject in dict.fromkeys([*logged_names(history, _CHANGE), *logged_names([last], "repaired/change/")]):
        found = (_validated(entry, "earlier", subject, step) for step, entry in enumerate(history, start=1))
        repaired = _validated(last, "repaired", subject, len(history) + repair_steps)
        title = f"the probe {subject.removeprefix(_PROBE)}" if subject in measures else subject
        measure, steps = measures.get(subject, "accuracy"), len(history) + repair_steps
        charts.append(KeptChart(title, measure, steps, list(filter(None, found)), repaired))
    went_back_to = int(last["ratchet/went_back_to"]) if "ratchet/went_back_to" in last else None
    sentences = [*_protection(history), *_slips(charts), *_ending(charts, repair_steps, went_back_to)]
    return KeptStage(name, went_back_to, sentences, charts)


def _validated(entry: Mapping[str, float], when: str, subject: str, step: int) -> Validated | None:
    if f"{when}/change/{subject}" not in entry:
        return None
    value = "value" if f"{when}/value/{subject}" in entry else "success"
    now, change, slipped = (entry[f"{when}/{key}/{subject}"] for key in (value, "change", "slipped"))
    return Validated(step, now, change, entry.get(f"{when}/margin/{subject}", math.inf), bool(slipped))


def _protection(history: History) -> Iterator[str]:
    for env in logged_names(history, _PLAYED):
        played = [entry[f"{_PLAYED}{env}"] > 0 for entry in history if f"{_PLAYED}{env}" in entry]
        if all(played):
            yield f"{env} could still be played while it was protected."
        elif any(played):
            yield f"{env} was protected from memory alone in {played.count(False)} of {len(played)} steps."
        else:
            yield f"{env} was not played, and was protected from memory alone."


def _slips(charts: Sequence[KeptChart]) -> Iterator[str]:
    for chart in charts:
        if slipped := [one for one in chart.during if one.slipped]:
            first, last = slipped[0], chart.during[-1]
            yield f"At step {first.step}, {chart.title} had slipped to {chart.text(first)}."
            if last is not first:
                state = "still counted as slipped" if last.slipped else "no longer counted as slipped"
                yield f"At step {last.step}, {chart.title} {state}: {chart.text(last)}."
    if any(chart.during for chart in charts) and not any(one.slipped for chart in charts for one in chart.during):
        yield "No validation during the stage found a slip."


def _ending(charts: Sequence[KeptChart], repair_steps: int, went_back_to: int | None) -> Iterator[str]:
    if repair_steps:
        yield f"{repair_steps} step{'s' * (repair_steps > 1)} of repair followed the stage."
    for chart in charts:
        if after := chart.repaired:
            state = "had slipped to" if after.slipped else "held at"
            yield f"After the repair, {chart.title} {state} {chart.text(after)}."
    if went_back_to is not None:
        yield f"The stage went back to its checkpoint of step {went_back_to}, and ended with those weights."
