"""outputs/: the agents and the measurements that `dvc repro` writes, and that `dvc pull` brings to a clone."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ratchet.common.errors import RatchetError
from ratchet.config.layers import Layer
from ratchet.results.run_folder import AGENT_FILE, MODEL, read_record
from ratchet.storage.files import check_version, read_json
from ratchet.storage.versions import VERSIONS

OUTPUTS = Path("outputs")
AGENTS, REPORT = OUTPUTS / "agents", OUTPUTS / "report"
MEASUREMENTS = REPORT / "run"
"""A run's folder without its agents."""
WEIGHTS = "weights"
"""A key of each agent.json here, and of run.json. It has the hash of the weights of each row up to the last one.

DVC can rerun or pull one stage alone, so the folders that lie side by side need not belong together.
"""
_ADVICE = "Run `dvc pull`, or else `ratchet dvc write` and `dvc repro`."


@dataclass(frozen=True)
class AgentOutput:
    folder: Path
    settings: Layer
    weights: dict[str, str]

    @classmethod
    def read(cls, folder: Path) -> Self:
        if not (folder / AGENT_FILE).is_file():
            raise RatchetError(
                f"{folder} has no {AGENT_FILE}. If an earlier Ratchet wrote it, `dvc repro --force` trains it again "
                f"as a whole agent, and `ratchet dvc step report` makes a run of it in runs/ with no training."
            )
        check_version(record := read_json(folder / AGENT_FILE), VERSIONS[AGENT_FILE], folder / AGENT_FILE)
        if not (isinstance(record.get("settings"), dict) and isinstance(weights := record.get(WEIGHTS), dict)):
            raise RatchetError(f"{folder / AGENT_FILE} is not one that `dvc repro` wrote.")
        return cls(folder, record["settings"], weights)

    @classmethod
    def meant_by(cls, folder: Path) -> "AgentOutput | None":
        """The folder of one agent means that agent, and outputs/ as a whole means its last."""
        if _is_agent(folder):
            return cls.read(folder)
        if not (outputs := _outputs_at(folder)):
            return None
        weights = read_record(run := _measurements_in(outputs))[WEIGHTS]
        return cls._with(weights, outputs / AGENTS.name, f"{run} describes")

    @classmethod
    def _with(cls, weights: dict[str, str], agents: Path, needed_by: str) -> "AgentOutput":
        if found := next((one for one in _agents_in(agents) if one.weights == weights), None):
            return found
        is_bare = any(not (model.parent / AGENT_FILE).exists() for model in agents.glob(f"*/{MODEL}"))
        advice = f"{_ADVICE} An agent that has no {AGENT_FILE} needs `dvc repro --force`." if is_bare else _ADVICE
        raise RatchetError(f"{agents} lacks the agent {list(weights)[-1]!r} that {needed_by}. {advice}")

    def rows(self) -> dict[str, Path]:
        """Find the folder of each agent that this one was trained from, and give its own last."""
        rows, needed_by = list(self.weights.items()), f"{self.folder.name} was trained from"
        return {
            row: self._with(dict(rows[:count]), self.folder.parent, needed_by).folder
            for count, (row, _) in enumerate(rows[:-1], start=1)
        } | {rows[-1][0]: self.folder}


def measurements_of(folder: Path) -> tuple[Path, str | None] | None:
    """Give the folder that holds the episodes of outputs/ or of one agent in it, and that agent's row."""
    if not _is_agent(folder):
        if not (outputs := _outputs_at(folder)):
            return None
        weights = read_record(run := _measurements_in(outputs))[WEIGHTS]
        # The report may have been pulled alone, and is then compared as it is.
        for agent in _agents_in(outputs / AGENTS.name):
            # DVC leaves the folder of a stage that the pipeline no longer has.
            if list(agent.weights) == list(weights)[: len(agent.weights)]:
                _require_measured(agent, run)
        return run, None
    _require_measured(agent := AgentOutput.read(folder), run := _measurements_in(folder.resolve().parents[1]))
    return run, list(agent.weights)[-1]


def _require_measured(agent: AgentOutput, run: Path) -> None:
    if not agent.weights.items() <= read_record(run)[WEIGHTS].items():
        raise RatchetError(f"{run} does not describe the weights that are in {agent.folder}. {_ADVICE}")


def _agents_in(agents: Path) -> list[AgentOutput]:
    return [AgentOutput.read(file.parent) for file in sorted(agents.glob(f"*/{AGENT_FILE}")) if _is_agent(file.parent)]


def _is_agent(folder: Path) -> bool:
    """A run of the name `agents` has such folders too."""
    parent = folder.resolve().parent
    return parent.name == AGENTS.name and (folder / MODEL).is_dir() and not (parent / "run.json").exists()


def _outputs_at(folder: Path) -> Path | None:
    """Take outputs/ itself, under any name, or its folder of the agents or of the report."""
    folder, parts = folder.resolve(), (AGENTS.name, REPORT.name)
    if any((folder / name).exists() for name in ("run.json", AGENT_FILE, "config.json")):
        return None
    outputs = folder.parent if folder.name in parts else folder
    has_results = (outputs / REPORT.name / "metrics.json").is_file() or any(outputs.glob(f"{AGENTS.name}/*/{MODEL}"))
    return outputs if has_results else None


def _measurements_in(outputs: Path) -> Path:
    if not ((run := outputs / MEASUREMENTS.relative_to(OUTPUTS)) / "run.json").is_file():
        raise RatchetError(f"{run} is missing, and holds the measurements of the pipeline's stages. {_ADVICE}")
    return run
