"""Which node takes what from which. Runs, Prefect's page and dvc.yaml all follow this one graph."""

from collections.abc import Collection
from pathlib import Path

from ratchet.config.model import POCKET
from ratchet.config.schema import BASE, Config
from ratchet.envs.base import Split
from ratchet.methods.anchor import AnchorSettings
from ratchet.probes.text import OwnTextProbeSettings
from ratchet.results.run_folder import MODEL
from ratchet.tasks.agents.snapshot import Snapshot
from ratchet.tasks.graph.data_nodes import Check, Demonstrate
from ratchet.tasks.graph.measuring_nodes import Evaluate, Probe, SampleForAnchor, SampleForProbe
from ratchet.tasks.graph.node import Node
from ratchet.tasks.graph.training_nodes import BuildBase, Train
from ratchet.training.memory import MEMORY_FILE


class Graph:
    """Making it computes nothing and opens nothing. Rows are numbered by the stages that their agent has had."""

    def __init__(self, config: Config, inherited: Collection[str] = ()) -> None:
        """`inherited` names the rows that another run has trained, whose demonstrations are therefore not needed."""
        self.rows = [BASE, *(stage.name for stage in config.stages)]
        self.checks = Check("", tuple(map(Demonstrate, config.demonstrated(inherited))))
        base: Node | Snapshot = _named_model(config.model.name)
        if config.model.name == POCKET:
            base = BuildBase(BASE, self.checks, tuple(map(Demonstrate, config.base_envs)))
        self.agents, self.stages = [base], list[Train]()
        own_text = (probe for probe in config.ability_probes if isinstance(probe, OwnTextProbeSettings))
        self._held_out = tuple(SampleForProbe(f"the base to probe {probe.title}", base, probe) for probe in own_text)
        self._protecting: dict[AnchorSettings | None, SampleForAnchor] = {}
        for stage in config.stages:
            if anchor := stage.method.needs.anchor:
                self._protecting.setdefault(anchor, SampleForAnchor(f"the base for {stage.name}", base, anchor))
            demonstrations = tuple(map(Demonstrate, config.demonstrated_for(stage)))
            texts = self._protecting.get(anchor), self._held_out if stage.method.needs.watch else ()
            self.stages.append(Train(stage.name, stage, self.checks, self.agents[-1], demonstrations, *texts))
            self.agents.append(self.stages[-1])

    @property
    def trained(self) -> dict[str, Node]:
        """The nodes that make an agent, by their row. A pretrained base has none."""
        return {agent.subject: agent for agent in self.agents if isinstance(agent, Node)}

    @property
    def up_to_training(self) -> list[Node]:
        """The nodes that lead to the last agent, each after its inputs."""
        return [*self.checks.demonstrations, self.checks, *self.trained.values()]

    def evaluation(self, row: int, env: str, split: Split | None = None) -> Evaluate:
        return Evaluate.of(self.agents[row], self.rows[row], env, split)

    def probes(self, row: int) -> Probe:
        return Probe(self.rows[row], self.agents[row], self._held_out, tuple(self._protecting.values()))


def _named_model(name: str) -> Snapshot:
    """The model of a run's stage brings that stage's memory, which protects environments that this run lacks."""
    memory = Path(name).parent / MEMORY_FILE
    return Snapshot(name, memory=memory if Path(name).name == MODEL and memory.is_file() else None)
