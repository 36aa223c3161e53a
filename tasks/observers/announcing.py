"""What a run says as it goes: the method in force, and what each agent's evaluation and probes found."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext

from ratchet.config.model import is_pocket
from ratchet.config.schema import BASE, Config, StageSettings
from ratchet.probes.readings import ProbeReading
from ratchet.results.abilities import ProbeColumn, probe_columns
from ratchet.tasks.graph.observer import Observer
from ratchet.tasks.graph.run import Run
from ratchet.training.evaluation import Evaluation
from ratchet.training.status import OUT_OF_FORMAT_WARNING_SHARE


class Announcing(Observer):
    def around_run(self, run: Run) -> AbstractContextManager[object]:
        origins = ", ".join(f"{env} ({run.runtime.env(env).data.origin} data)" for env in run.config.columns)
        for line in (f"Run {run.folder.name}: {origins}", *method_lines(run.config, run.plan.inherited)):
            run.say(line)
        if stages := [row for row in run.continuation.kept if row != BASE]:
            run.say(f"This run has finished {', '.join(stages)}, and keeps what it trained. A new --name starts anew.")
        return nullcontext()

    def row_measured(self, run: Run, row: int) -> None:
        name, columns = run.graph.rows[row], probe_columns(run.config.ability_probes, run.readings)
        lost = run.lost_abilities(row) if row else []
        for note in (*format_notes(name, run.matrix[row]), *probe_notes(name, columns, run.readings[row], lost)):
            run.say(note)


def method_lines(config: Config, inherited: Collection[str] = ()) -> Iterator[str]:
    """Stages that train alike share a line."""
    alike = defaultdict(list)
    for stage in config.stages:
        if stage.name not in inherited:
            alike[_method(config, stage)].append(stage.name)
    for method, names in alike.items():
        yield f"Method for {', '.join(names)}: {method}"
    if not (config.ability_probes or is_pocket(config.model.name)):
        yield "No probe measures what the model keeps of its general ability."


def _method(config: Config, stage: StageSettings) -> str:
    kinds = " + ".join(kind.kind for kind in stage.method.kinds if not kind.is_empty)
    weights = f"LoRA of rank {config.model.lora.rank}" if config.model.lora else "all weights"
    rate = f"{stage.train.learning_rate:g} ({stage.train.optimiser}, {stage.train.schedule})"
    protection = f" The base is {'protected' if stage.method.needs.anchor else 'not protected'}."
    return f"{kinds}, training {weights} at a learning rate of {rate}.{protection * (not is_pocket(config.model.name))}"


def format_notes(row: str, evaluations: Mapping[str, Evaluation]) -> Iterator[str]:
    for env, evaluation in evaluations.items():
        if evaluation.out_of_format >= OUT_OF_FORMAT_WARNING_SHARE:
            yield f"{_agent(row)}, {evaluation.out_of_format:.0%} of the replies in {env} are out of format."


def probe_notes(
    row: str, columns: Sequence[ProbeColumn], readings: Mapping[str, ProbeReading], lost: Sequence[str]
) -> Iterator[str]:
    """The last of each column's values is the row's."""
    for column in columns:
        if row == BASE:
            yield f"{_agent(row)}, {column.measure} on {column.name} is {column.text(0)}."
            if left_out := readings[column.name].left_out:
                yield f"{column.name} leaves out {left_out:,} of its items, since the anchor trains on their text."
        elif not column.has_fallen(-1):
            yield f"{_agent(row)}, {column.finding(-1)}."
    if lost:
        yield f"{_agent(row)}, the agent has lost general ability, and cannot be promoted: {'; '.join(lost)}."


def _agent(row: str) -> str:
    return "Before training" if row == BASE else f"After {row}"
