"""The runner for one stage of dvc.yaml. It takes earlier results from outputs/, which `dvc pull` may have filled."""

import shutil
from itertools import takewhile
from pathlib import Path

from ratchet.common.progress import Progress
from ratchet.config.schema import Config
from ratchet.config.workspace import Workspace
from ratchet.probes.readings import PROBES_FILE
from ratchet.results.outcomes import EPISODES
from ratchet.results.own_files import OWN_FILES, OwnFilesRecord, read_own_files
from ratchet.storage.files import copy_folder, read_text, write_json, write_text
from ratchet.tasks.graph.data_nodes import Check
from ratchet.tasks.graph.dvc_yaml import OUTPUTS, dvc_stages
from ratchet.tasks.graph.node import Inputs
from ratchet.tasks.graph.runner import Runner


class DvcRunner(Runner):
    def __init__(self, workspace: Workspace, progress: Progress, config: Config, name: str) -> None:
        super().__init__(workspace, progress)
        self._stages, self._unwritten = dvc_stages(config), workspace.private / "dvc-unwritten" / name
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

    def write_output(self, inputs: Inputs) -> None:
        assert self.wanted
        result, output, files = inputs.folder(self.wanted), self._outputs[self.wanted], self._stages[self.wanted].files
        if not files:
            # A result that comes from a run's folder has the run's measurements beside it.
            copy_folder(result, output, leaving_out=[EPISODES, PROBES_FILE])
            self._unwritten.unlink(missing_ok=True)
            return
        # DVC wants every file that it lists, and a built-in environment's result has no list of the user's files.
        write_json(output / OWN_FILES, OwnFilesRecord(files=read_own_files(result)))
        for file in set(files) - {OWN_FILES}:
            shutil.copyfile(result / file, output / file)
