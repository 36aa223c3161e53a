"""Names the skills that are too long for a prompt, before the run has spent any time."""

from collections.abc import Callable

from ratchet.common.errors import EnvironmentFaultError, as_fault
from ratchet.config.model import POCKET
from ratchet.config.schema import Config
from ratchet.config.workspace import Workspace
from ratchet.envs.base import SPLITS, Environment, Observation, Task
from ratchet.prompts.codec import Codec
from ratchet.prompts.word_codec import WordCodec
from ratchet.skills.bank import Bank
from ratchet.skills.prompt_room import PromptRoom, longest_skill_sets
from ratchet.tasks.runtime.stage_skills import admit


def check_skills_fit(workspace: Workspace, config: Config, open_env: Callable[[str], Environment]) -> None:
    """It loads the model's tokenizer, and neither its weights nor the embedder."""
    stages = [stage for stage in config.stages if stage.method.bank]
    if not stages:
        return
    bank, codec = Bank(), _codec(config)
    for stage in stages:
        admit(bank, workspace, stage, config.seed)
        for name in filter(bank.active, stage.envs):
            env = open_env(name)
            tasks = [task for split in SPLITS for task in env.tasks(split)]
            if tasks and (beginning := _beginning(env, tasks[0])):
                room = PromptRoom(codec, config.prompt, env, *beginning)
                for shown in longest_skill_sets(env, tasks, bank.active(name), bank.retrieval[name], room.length):
                    room.require(shown, name)


def _codec(config: Config) -> Codec:
    # Only now, since torch takes seconds to import.
    from ratchet.models.policy import load_codec

    return WordCodec() if config.model.name == POCKET else load_codec(config.model.name, config.model)


def _beginning(env: Environment, task: Task) -> tuple[str, Observation] | None:
    """Return the task's goal and first observation, or None if it does not start, which the run reports itself."""
    try:
        with as_fault(), env.start(task) as session:
            return session.goal, session.observation
    except EnvironmentFaultError:
        return None
