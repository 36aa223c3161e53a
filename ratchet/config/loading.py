"""Makes the configuration: the model's defaults, then params.yaml, a profile and each --set."""

import os
import re
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import reduce
from itertools import starmap
from pathlib import Path
from typing import Any, TypeVar

from pydantic import Field

from ratchet.common.errors import RatchetError, suggestion
from ratchet.common.settings import Settings
from ratchet.config.engines import EngineSettings, with_preferred_sampler
from ratchet.config.layers import Layer, assign, assign_all, flatten, overlay, read_layer, read_settings
from ratchet.config.method_advice import nearest_method
from ratchet.config.model import POCKET, ModelSettings, is_pocket
from ratchet.config.operations import Operations
from ratchet.config.places import naming_places
from ratchet.config.schema import Config, OnEnvs, StageSettings, env_probes_of, envs_of
from ratchet.config.secret_settings import refuse_secrets
from ratchet.config.validation import SettingError, validate
from ratchet.envs.base import EnvSettings
from ratchet.envs.registry import environment_class, import_functions
from ratchet.methods.settings import AXES, KINDS_WITHOUT_REWARD, MethodAxes
from ratchet.probes.settings import ProbeEntry
from ratchet.prompts.settings import PromptSettings
from ratchet.storage.files import read_text
from ratchet.training.settings import EvaluationSettings, TrainSettings

PARAMS_FILE = "params.yaml"
DEFAULT_PROFILE = "laptop"
SomeSettings = TypeVar("SomeSettings", bound=Settings)
_YAML = (".yaml", ".yml")
_HERE = Path(__file__).parent
PARAMS_TEMPLATE = _HERE / PARAMS_FILE
DEFAULTS = _HERE / "defaults"
POCKET_METHOD = "pocket_method"
"""The key of a method that lies under `method` only while the model is the pocket model."""
_KINDS = {axis: {"kind": settings.kind} for axis, settings in MethodAxes()}


class _WrittenStage(OnEnvs):
    name: str | None = None
    """The stage's name, which no other stage may have. By default, that of its environment."""
    method: Layer = Field(default_factory=dict)
    """Keys of `method` that this stage sets differently from the run."""
    train: Layer = Field(default_factory=dict)
    """Keys of `train` that this stage sets differently from the run."""


class Written(Operations):
    """The configuration as it is written, before the stages inherit from it."""

    seed: int = 0
    """The seed of the pocket base, of the order of tasks and of sampling. Evaluation tasks do not depend on it."""
    model: ModelSettings = ModelSettings()
    engines: EngineSettings = EngineSettings()
    prompt: PromptSettings = PromptSettings()
    method: MethodAxes = MethodAxes()
    train: TrainSettings = TrainSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    envs: dict[str, Layer] = Field(default_factory=dict)
    """Each environment's settings, by its name."""
    stages: list[_WrittenStage] = Field(min_length=1)
    """The stages, in the order in which they are trained."""
    probes: tuple[ProbeEntry, ...] = ()
    """What is only measured, and never trained on: environments by name, and probes of general ability."""


def load_config(root: Path, profile: str = DEFAULT_PROFILE, assignments: Sequence[str] = ()) -> Config:
    with explaining(root, profile, assignments):
        return resolve(load_layer(root, profile, assignments), root)


def explaining(root: Path, profile: str, assignments: Sequence[str]) -> AbstractContextManager[None]:
    """A setting that is refused within the block is named with its file and line."""
    return naming_places([root / PARAMS_FILE, profile_file(root, profile)], assignments)


def load_layer(root: Path, profile: str, assignments: Sequence[str], over_params: Layer | None = None) -> Layer:
    """Return all that the user wrote, without the defaults."""
    params = overlay(read_settings(root / PARAMS_FILE), over_params or {})
    changes = read_settings(file := profile_file(root, profile))
    if not (changes or read_text(file).strip()):
        raise RatchetError(f"{file} is empty. If it is meant to change no setting, write {{}} in it.")
    if file.is_relative_to(_HERE):
        _let_set_reach_stages(changes, assignments)
    return assign_all(overlay(params, changes), assignments)


def _let_set_reach_stages(built_in: Layer, assignments: Sequence[str]) -> None:
    """Drop the stages' own values of the `train` keys that are set, which would silently outrank the user's."""
    assigned = {key for assignment in assignments for key in flatten(assign({}, assignment))}
    for stage in built_in.get("stages", ()):
        if "train" in stage:
            stage["train"] = {key: value for key, value in stage["train"].items() if f"train.{key}" not in assigned}


def as_layer(config: Config, root: Path) -> Layer:
    """Every setting, as a layer from which `resolve` makes the same configuration wherever the workspace lies."""

    def portable(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: portable(part) for key, part in value.items()}
        if isinstance(value, list):
            return [portable(part) for part in value]
        return value.removeprefix(f"{root}/") if isinstance(value, str) else value

    return dict(portable(config.model_dump(mode="json")))


def profile_file(root: Path, profile: str) -> Path:
    if profile.lower().endswith(_YAML):
        return Path(profile)
    files = (path for folder in (_HERE, root) for path in sorted((folder / "profiles").glob("*"), reverse=True))
    known = dict(sorted({path.stem: path for path in files if path.suffix.lower() in _YAML}.items()))
    if profile not in known:
        raise RatchetError(
            f"There is no profile {profile!r}.{suggestion(profile, known)} There are: {', '.join(known)}."
        )
    return known[profile]


def resolve(layer: Layer, root: Path) -> Config:
    refuse_secrets(layer)
    model = validate(ModelSettings, layer.get("model", {}), "model")
    name = str(root / model.name) if model.name != POCKET and (root / model.name).is_dir() else model.name
    defaults = read_layer(DEFAULTS / ("pocket.yaml" if is_pocket(name) else "pretrained.yaml"))
    by_env, with_lora = defaults.pop("stage_defaults"), defaults.pop("lora_defaults", {})
    defaults = overlay(defaults, with_lora if model.lora else {})
    layer = _over_own_method(with_preferred_sampler(layer, model), defaults, is_pocket(name))
    written = validate(Written, _over_defaults(defaults, layer))
    uses = {env: str(own["use"]) for env, own in written.envs.items() if own.get("use")}
    by_name = written.envs | {
        env: overlay(defaults["envs"].get(use, {}), written.envs[env]) for env, use in uses.items()
    }

    def resolved_stage(number: int, stage: _WrittenStage) -> StageSettings:
        used = [uses.get(env, env) for env in stage.envs]
        kinds = {axis: {"kind": kind} for axis, kind in KINDS_WITHOUT_REWARD.items() if set(used) == {"conversations"}}
        under = overlay(defaults, by_env.get("+".join(used), {}))
        # A key that is written without its kind belongs to the usual kind, and so does not pass to the stage's.
        own = reduce(overlay, [{"method": _KINDS}, layer, {"method": kinds}])
        return _anchored(_stage(stage, number, under, own), root, f"stages.{number}")

    stages = list(starmap(resolved_stage, enumerate(written.stages)))
    base_envs = [env for env, count in written.model.pocket.episodes.items() if count and name == POCKET]
    env_probes = env_probes_of(written.probes)
    probes = [
        probe if isinstance(probe, str) else _anchored(probe, root, f"probes.{number}")
        for number, probe in enumerate(written.probes)
    ]
    used = dict.fromkeys([*envs_of(stages), *env_probes, *base_envs])
    named_at = {env: f"envs.{env}" for env in layer.get("envs", ())} | dict.fromkeys(env_probes, "probes")
    named_at |= {env: f"stages.{number}.env" for number, stage in enumerate(stages) for env in stage.envs}
    envs = {
        env: _env_settings(env, by_name.get(env, {}), root, named_at.get(env, f"model.pocket.episodes.{env}"))
        for env in (*used, *layer.get("envs", ()))
    }
    shared = {key: value for key, value in written if key not in ("method", "train")}
    model = _anchored(written.model, root, "model").model_copy(update={"name": name})
    resolved = {"model": model, "stages": stages, "probes": probes, "envs": {env: envs[env] for env in used}}
    return validate(Config, shared | resolved)


def env_settings(
    root: Path, name: str, changes: Layer | None = None, profile: str | None = None, assignments: Sequence[str] = ()
) -> EnvSettings:
    """Give an environment's settings without any model's defaults, for commands that train nothing."""
    files = [root / PARAMS_FILE] if (root / PARAMS_FILE).exists() else []
    files += [profile_file(root, profile)] if profile else []
    layers = [*map(read_settings, files), {"envs": {name: changes}} if changes else {}]
    layer = assign_all(reduce(overlay, layers), assignments)
    layer.pop(POCKET_METHOD, None)
    with naming_places(files, assignments):
        refuse_secrets(layer)
        written = validate(Written, _over_defaults({}, layer) | {"stages": [{"env": name}]})
        return _env_settings(name, written.envs.get(name, {}), root)


def _over_own_method(layer: Layer, defaults: Layer, for_pocket: bool) -> Layer:
    """Return the layer with its model's own kinds laid under whatever method it names."""
    layer, kinds = dict(layer), {axis: own for axis, own in defaults.get("method", {}).items() if "kind" in own}
    pocket_method = layer.pop(POCKET_METHOD, {})
    validate(MethodAxes, overlay(_KINDS, pocket_method), POCKET_METHOD)
    under = pocket_method if for_pocket else {axis: {"kind": own["kind"]} for axis, own in kinds.items()}
    return dict(overlay({"method": under}, layer))


def _stage(stage: _WrittenStage, number: int, defaults: Layer, layer: Layer) -> StageSettings:
    own = overlay(layer, {"method": stage.method, "train": stage.train})
    name = "+".join(re.split(r"[:/]", env)[-1] for env in stage.envs) if stage.name is None else stage.name
    values = _over_defaults(defaults, own)
    settings = {"env": stage.env, "name": name, "method": values["method"], "train": values.get("train", {})}
    try:
        return validate(StageSettings, settings, f"stages.{number}")
    except SettingError as error:
        if not (changes := nearest_method(settings)):
            raise
        place = f"stages.{number}." if stage.method or "group_size" in stage.train else ""
        options = " ".join(f"--set {place}method.{axis}.kind={kind}" for axis, kind in changes.items())
        raise SettingError(f"{error} It can run with: {options}", error.key) from None


def _over_defaults(defaults: Layer, layer: Layer) -> Layer:
    """An axis's defaults hold for every kind that takes them, so that kinds are compared on equal terms."""
    whole = overlay({"method": _KINDS}, layer)
    fitting = {}
    for axis, values in defaults.get("method", {}).items() if isinstance(whole["method"], dict) else ():
        chosen = whole["method"][axis]
        shared = AXES[axis].shared_keys(chosen.get("kind")) if isinstance(chosen, dict) else ()
        fitting[axis] = {key: value for key, value in values.items() if key in shared}
    return dict(overlay(defaults | {"method": fitting}, whole))


def _env_settings(name: str, values: Any, root: Path, named_at: str = "") -> EnvSettings:
    use = values.get("use")
    try:
        environment = environment_class(name, use and str(use))
    except RatchetError as error:
        raise SettingError(str(error), f"envs.{name}.use" if use else named_at) from error
    settings = validate(environment.Settings, values, f"envs.{name}")
    try:
        import_functions(name, settings)
    except RatchetError as error:
        raise SettingError(str(error), f"envs.{name}") from error
    # A default of the user's own class is stored like any other value.
    refuse_secrets(settings, f"envs.{name}")
    return _anchored(settings, root, f"envs.{name}")


def _anchored(settings: SomeSettings, root: Path, where: str) -> SomeSettings:
    """Return the settings with every path taken from the workspace's root. Refuse a path that does not exist."""

    def anchor(value: Any, key: str) -> Any:
        if isinstance(value, Settings):
            return value.model_copy(update={name: anchor(part, f"{key}.{name}") for name, part in value})
        if isinstance(value, dict):
            return {name: anchor(part, f"{key}.{name}") for name, part in value.items()}
        if type(value) in (list, tuple):
            return type(value)(anchor(part, f"{key}.{number}") for number, part in enumerate(value))
        # Not Path's expanduser, which raises on an unknown user.
        if isinstance(value, Path) and not (value := root / os.path.expanduser(value)).exists():  # noqa: PTH111
            raise SettingError(f"{key} names {value}, which does not exist.", key)
        return value

    anchored: SomeSettings = anchor(settings, where)
    return anchored
