"""The runner for one stage of dvc.yaml. It takes earlier results from outputs/, which `dvc pull` may have filled."""

import shutil
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path

from ratchet.common.progress import Progress
from ratchet.config.loading import as_layer
from ratchet.config.schema import Config, envs_of
from ratchet.config.workspace import Workspace
from ratchet.probes.readings import PROBES_FILE
from ratchet.results.dvc_outputs import OUTPUTS, WEIGHTS
from ratchet.results.history import read_history, write_history
from ratchet.results.outcomes import EPISODES
from ratchet.results.own_files import OWN_FILES, OwnFilesRecord, read_own_files
from ratchet.results.run_folder import AGENT_FILE, MODEL
from ratchet.storage.files import content_digest, copy_folder, read_text, replacing_folder, write_json, write_text
from ratchet.tasks.agents.snapshot import Snapshot
from ratchet.tasks.agents.stored_agent import AgentRecord, StoredAgent
from ratchet.tasks.checks.data_checks import DATA_DOCS
from ratchet.tasks.graph.data_nodes import Check
from ratchet.tasks.graph.dvc_yaml import dvc_stages
from ratchet.tasks.graph.node import Inputs, Node
from ratchet.tasks.graph.runner import Runner
from ratchet.tasks.graph.wiring import Graph
from ratchet.training.metrics import Metrics


class DvcRunner(Runner):
    def __init__(self, workspace: Workspace, progress: Progress, config: Config, name: str) -> None:
        super().__init__(workspace, progress)
        self._stages, self._unwritten = dvc_stages(config), workspace.private / "dvc-unwritten" / name
        self._config = config
        self._outputs = {node: workspace.root / OUTPUTS / stage.output for node, stage in self._stages.items()}
        self.wanted = next((node for node, stage in self._stages.items() if stage.name == name), None)
        """The node that DVC has asked for, or None for the report."""
        earlier = takewhile(lambda node: node != self.wanted, self._stages)
        # DVC holds the stages that come later to be out of date. The checks are repeated in every stage, since a
        # stage's own settings can bring in a bank that DVC's check stage does not follow.
        held = (node for node in earlier if not isinstance(node, Check))
        self.ready = {node: self._outputs[node] for node in held if self._outputs[node].is_dir()}

    def required_agents(self, inputs: Inputs) -> dict[str, Path]:
        """DVC asks for a stage to have it made as things are now, so a run's older result does not stand in for it.

        One that was trained for DVC does, if a stop or an outage has kept it from being written to outputs/.
        """
        agents = {node.subject: folder for node, folder in self.ready.items() if node.makes_agent}
        if self.wanted and self._unwritten.exists():
            agents[self.wanted.subject] = self.workspace.root / read_text(self._unwritten)
        elif self.wanted:
            agents[self.wanted.subject] = self.workspace.store.path(self.wanted.key(inputs))
        return agents

    def note_trained(self, row: Path) -> None:
        write_text(self._unwritten, str(row.relative_to(self.workspace.root)))

    def write_output(self, inputs: Inputs, run: Path | None = None) -> None:
        """`run` is the folder of the run that has measured the agent. The base is built outside any run."""
        assert self.wanted
        result, output, files = inputs.folder(self.wanted), self._outputs[self.wanted], self._stages[self.wanted].files
        if self.wanted.makes_agent:
            with replacing_folder(output) as fresh:
                # A result that comes from a run's folder has the run's measurements beside it.
                shutil.copytree(result, fresh, ignore=shutil.ignore_patterns(EPISODES, PROBES_FILE), dirs_exist_ok=True)
                if run:
                    write_history(fresh, untimed(read_history(result)))
                weights = weights_up_to(self.wanted, Graph(self._config), inputs)
                write_json(fresh / AGENT_FILE, self._record(self.wanted.subject, run).model_dump() | {WEIGHTS: weights})
            self._unwritten.unlink(missing_ok=True)
            return
        # DVC wants every file that it lists, and a built-in environment's result has no list of the user's files.
        write_json(output / OWN_FILES, OwnFilesRecord(files=read_own_files(result)))
        for file in set(files) - {OWN_FILES}:
            shutil.copyfile(result / file, output / file)
        if isinstance(self.wanted, Check):
            copy_folder(result / DATA_DOCS, output / DATA_DOCS)

    def _record(self, row: str, run: Path | None) -> AgentRecord:
        """Say only what DVC knows the stage to depend on, so that a forced rerun writes the same after any edit."""
        config, whole = self._config, as_layer(self._config, self.workspace.root)
        count = Graph(config).rows.index(row)
        trained = envs_of(config.stages[:count])
        settings = {key: whole[key] for key in ("seed", "model", "engines", "prompt")} | {
            "evaluation": whole["evaluation"] if run else {},
            "envs": {env: whole["envs"][env] for env in (*trained, *config.base_envs)},
            "stages": whole["stages"][:count],
            "probes": [] if run else config.base_envs,
        }
        scores = StoredAgent.of_run(run, row).record.scores if run else {}
        return AgentRecord(settings=settings, scores={env: scores[env] for env in trained})


def untimed(history: Iterable[Metrics]) -> list[Metrics]:
    """Leave out the times, which differ whenever a stage is trained again. They stay in runs/ and in MLflow."""
    return [{name: value for name, value in step.items() if not name.startswith("speed/")} for step in history]


def weights_up_to(last: Node | Snapshot, graph: Graph, inputs: Inputs) -> dict[str, str]:
    agents = (agent for agent in graph.agents[: graph.agents.index(last) + 1] if isinstance(agent, Node))
    return {agent.subject: content_digest(inputs.folder(agent) / MODEL)[:16] for agent in agents}
