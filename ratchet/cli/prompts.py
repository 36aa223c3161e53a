"""`ratchet prompts`."""

from collections.abc import Sequence
from typing import Annotated

import typer

from ratchet.cli.options import Assignments, EnvName, Profile
from ratchet.common.text import for_terminal
from ratchet.config.loading import explaining, load_layer, resolve
from ratchet.config.model import POCKET
from ratchet.config.schema import Config
from ratchet.config.workspace import Workspace
from ratchet.envs.base import Environment, Task
from ratchet.models.codec import ChatCodec
from ratchet.models.pocket.architecture import train_tokenizer
from ratchet.models.policy import load_codec
from ratchet.prompts.codec import Codec
from ratchet.prompts.word_codec import WordCodec
from ratchet.skills.bank import Bank
from ratchet.tasks.runtime.runtime import Runtime
from ratchet.tasks.runtime.stage_skills import admit
from ratchet.training.preview import find_example, preview

_NO_TOKENIZER = "The pocket model has no tokenizer until a run builds one, so each {} counts as a token here."


def prompts(
    env: EnvName,
    profile: Profile = "laptop",
    settings: Assignments = [],
    task_id: Annotated[
        str | None, typer.Option("--task", metavar="ID", help="By default, a training task that has a demonstration.")
    ] = None,
    turns: Annotated[int | None, typer.Option(min=1, help="Show only this many turns.")] = None,
) -> None:
    workspace = Workspace.find()
    config = _config_with(workspace, env, profile, settings)
    is_pocket = config.model.name == POCKET
    with Runtime(workspace, config) as runtime:
        example = find_example(runtime.env(env), task_id)
        codec = _pocket_codec(runtime.env(env)) if is_pocket else load_codec(config.model.name, config.model)
        skills = _starting_skills(runtime, env, example.task)
        print(for_terminal(f"Task {example.task.id} of {env}, for the model {config.model.name}."))
        if is_pocket:
            print(_NO_TOKENIZER.format("byte" if runtime.env(env).is_chat else "word"))
        for paragraph in preview(codec, config.prompt, runtime.env(env), example, skills, turns):
            print(for_terminal(paragraph), end="\n\n")


def _pocket_codec(env: Environment) -> Codec:
    """A chat is rendered by the pocket model's template, which needs a real tokenizer."""
    return ChatCodec(train_tokenizer([], 0), context_length=1 << 30) if env.is_chat else WordCodec()


def _config_with(workspace: Workspace, name: str, profile: str, assignments: Sequence[str]) -> Config:
    """An environment that the profile does not use is added as a probe, which gives it the model's defaults."""
    with explaining(workspace.root, profile, assignments):
        layer = load_layer(workspace.root, profile, assignments)
        config = resolve(layer, workspace.root)
    return config if name in config.envs else resolve(layer | {"probes": [name]}, workspace.root)


def _starting_skills(runtime: Runtime, name: str, task: Task) -> tuple[str, ...]:
    """Return the lines that the seed bank gives the task in the environment's first stage, if that has skills."""
    stage = next((stage for stage in runtime.config.stages if name in stage.envs), None)
    if stage is None:
        return ()
    bank = Bank()
    admit(bank, runtime.workspace, stage, runtime.config.seed)
    return runtime.library(bank, name).lines_for(task)
