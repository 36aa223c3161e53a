"""Writes dvc.yaml from the graph. A stage lists only the parts of params.yaml that it reads."""

import inspect
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ratchet.common.errors import RatchetError
from ratchet.common.settings import Settings
from ratchet.config.layers import Layer, read_layer, write_yaml
from ratchet.config.loading import DEFAULT_PROFILE, PARAMS_FILE, load_config, profile_file
from ratchet.config.schema import Config
from ratchet.config.workspace import Workspace
from ratchet.envs.loaded_files import loaded_by
from ratchet.envs.registry import BENCHMARKS, environment_class
from ratchet.results.dvc_outputs import MEASUREMENTS, OUTPUTS, REPORT
from ratchet.results.own_files import CHANGING, OWN_FILES, is_users_work, own_files_within, portable_name
from ratchet.tasks.checks.data_checks import FINDINGS
from ratchet.tasks.graph.node import DvcStage, Node
from ratchet.tasks.graph.wiring import Graph

PIPELINE_FILE = "dvc.yaml"
SCORES, RETENTION, CURVES = "scores.json", "retention.csv", "curves.csv"
_COMMAND = "ratchet dvc step"
_HEADER = "`ratchet dvc write` makes this file from params.yaml. It keeps any stages of your own, though not comments."


def dvc_stages(config: Config) -> dict[Node, DvcStage]:
    """Give the nodes that have a stage of their own, each after its inputs."""
    graph = Graph(config)
    stages = {node: stage for node in graph.up_to_training if (stage := node.dvc_stage(config))}
    # DVC does not follow the Data Docs, since their dates and random names would change dvc.lock at every rerun.
    return stages | {graph.checks: replace(stages[graph.checks], files=[FINDINGS, OWN_FILES])}


def write_pipeline(workspace: Workspace, profile: str) -> list[str]:
    """Write the file, and return the names of Ratchet's stages."""
    file = workspace.root / PIPELINE_FILE
    written = read_layer(file) if file.exists() else {}
    stages = _stages(workspace.root, config := load_config(workspace.root, profile), profile)
    for stage in stages.values():
        stage["deps"] = list(dict.fromkeys([*stage["deps"], *_loaded_files(workspace.root, config)]))
    theirs = {name: stage for name, stage in written.get("stages", {}).items() if not _is_ours(stage)}
    write_yaml(file, {"stages": {}, "plots": _plots()} | written | {"stages": stages | theirs}, _HEADER)
    return list(stages)


def follow_loaded_files(workspace: Workspace, config: Config, profile: str) -> list[str]:
    """Add the files that the environments have turned out to read, and return them. DVC would miss their edits."""
    followed = read_layer(workspace.root / PIPELINE_FILE)["stages"]["report"]["deps"]
    if new := [name for name in _loaded_files(workspace.root, config) if name not in followed]:
        write_pipeline(workspace, profile)
    return new


def _loaded_files(root: Path, config: Config) -> list[str]:
    """List the modules of the user's environments, and what the outputs so far were made from."""
    loaded = (path for env in config.used_envs for path in loaded_by(env).inputs)
    listed = (name for name, digests in own_files_within(root / OUTPUTS).items() if CHANGING not in digests)
    names = {*(portable_name(path, root) for path in loaded if path.suffix == ".py"), *listed}
    paths = [root / name for name in names if is_users_work(name, root)]
    unfollowed = (path for path in paths if path.exists() and not path.is_relative_to(root / "data" / "raw"))
    return sorted(str(path.relative_to(root) if path.is_relative_to(root) else path) for path in unfollowed)


def require_current(workspace: Workspace, config: Config, profile: str) -> None:
    """DVC would otherwise skip a stage whose inputs have changed, or run one before what it needs."""
    needed = _stages(workspace.root, config, profile)
    written = read_layer(workspace.root / PIPELINE_FILE).get("stages", {})
    for name, stage in needed.items():
        lacks = [
            part for key in ("deps", "params") for part in stage[key] if part not in written.get(name, {}).get(key, ())
        ]
        if lacks:
            raise stale(
                f"its stage {name} does not depend on {lacks[0]}" if name in written else f"it lacks {name}", profile
            )


def stale(why: str, profile: str) -> RatchetError:
    return RatchetError(
        f"{PIPELINE_FILE} no longer fits the settings: {why}. Run `ratchet dvc write{_option(profile)}`."
    )


def _is_ours(stage: Any) -> bool:
    return isinstance(stage, dict) and str(stage.get("cmd")).startswith(_COMMAND)


def _option(profile: str) -> str:
    return "" if profile == DEFAULT_PROFILE else f" --profile {shlex.quote(profile)}"


def _stages(root: Path, config: Config, profile: str) -> dict[str, Layer]:
    params = read_layer(root / PARAMS_FILE)
    stages: dict[str, Layer] = {}
    common = [root / "data" / "raw", (root / profile_file(root, profile)).resolve()]

    def add(name: str, keys: Iterable[str], envs: Sequence[str], inputs: object, outputs: Iterable[Path]) -> None:
        classes = (environment_class(env, config.envs[env].use) for env in envs if env not in BENCHMARKS)
        code = [Path(inspect.getfile(one)) for one in classes]
        paths = [root / path for path in _paths_in([common, code, [config.envs[env] for env in envs], inputs])]
        stages[name] = {
            "cmd": f"{_COMMAND} {name}{_option(profile)}",
            "deps": list(dict.fromkeys(path.relative_to(root).as_posix() for path in paths if _is_users(path, root))),
            "params": [key for key in keys if _is_written(params, key)],
            "outs": [output.as_posix() for output in outputs],
        }

    declared = dvc_stages(config)
    needed = {node: OUTPUTS / stage.output / stage.needed_file for node, stage in declared.items()}
    for node, stage in declared.items():
        inputs = [needed[one] for one in node.inputs if one in needed]
        outputs = [OUTPUTS / stage.output / file for file in stage.files or [""]]
        add(stage.name, stage.keys, stage.envs, [inputs, stage.settings], outputs)
    model = [Path(config.model.name)] if Path(config.model.name).is_absolute() else []
    agents = [path for node, path in needed.items() if node.makes_agent]
    outputs = [
        REPORT / name for name in ("report.html", "metrics.json", RETENTION, CURVES, OWN_FILES, MEASUREMENTS.name)
    ]
    add("report", [], config.columns, [Path(PARAMS_FILE), config.probes, model, agents], outputs)
    stages["report"]["metrics"] = [(REPORT / SCORES).as_posix()]
    return stages


def _plots() -> list[Layer]:
    retention, curves = (REPORT / RETENTION).as_posix(), (REPORT / CURVES).as_posix()
    return [
        {"Retention": {"x": "stages_done", "y": {retention: ["acc", "forgetting"]}}},
        {"Training": {"x": "step", "y": {curves: ["success", "trigger_rate", "lambda"]}}},
    ]


def _is_users(path: Path, root: Path) -> bool:
    """Ratchet's own profiles and installed packages may lie under the workspace too."""
    package = Path(__file__).parents[2]
    return path.is_relative_to(root) and not path.is_relative_to(package) and "site-packages" not in path.parts


def _is_written(params: Any, key: str) -> bool:
    """DVC refuses a key that params.yaml lacks."""
    for part in key.split("."):
        params = dict(enumerate(params)) if isinstance(params, list) else params
        if not isinstance(params, dict) or (name := int(part) if part.isdecimal() else part) not in params:
            return False
        params = params[name]
    return True


def _paths_in(value: Any) -> Iterator[Path]:
    if isinstance(value, Path):
        yield value
    elif isinstance(value, Settings | dict | list | tuple):
        for part in value if isinstance(value, list | tuple) else dict(value).values():
            yield from _paths_in(part)
