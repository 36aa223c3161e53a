"""Tells the user how much of an environment its demonstrations cover, so that none goes unused in silence."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ratchet.common.errors import RatchetError
from ratchet.prompts.text_recorder import TextRecorder
from ratchet.storage.files import read_text
from ratchet.tasks.runtime.runtime import Runtime
from ratchet.training.demonstrations import Demonstration, read_demonstrations
from ratchet.training.imitation import demonstration_rows

LEFT_OUT = "left-out.txt"
"""Beside the demonstrations, it says which of the user's conversations are not among them, and why."""
# For a built-in expert, this many give the share well enough.
SAMPLE_SIZE = 50
_REMEDY = "`choice` mode does not offer one of their actions. Reword them, or set prompt.actions to `free`."


def coverage_notes(runtime: Runtime, name: str, file: Path) -> Iterator[str]:
    env, demonstrations = runtime.env(name), read_demonstrations(file)
    if (report := file.with_name(LEFT_OUT)).is_file():
        yield from (f"{name}: {line}" for line in read_text(report).splitlines())
    in_use = {task.id for task in env.tasks("train")}
    if not demonstrations:
        for stage in (stage for stage in runtime.config.stages if name in stage.envs):
            for kind in (kind for kind in stage.method.kinds if kind.needs().demonstrations):
                yield from kind.without_demonstrations(name, len(in_use), stage.train)
        return
    covered = in_use & {one.task for one in demonstrations}
    yield f"{name}: {len(covered):,} of {len(in_use):,} training tasks have a demonstration."
    if unused := sum(one.task not in in_use for one in demonstrations):
        yield f"{name}: {unused:,} demonstrations are of tasks that envs.{name}.train_tasks leaves out of the stages."
    # Replays on an outside simulator are slow, so there only the user's own demonstrations are looked at.
    checked = demonstrations if env.settings.demonstrations else [] if env.lanes else demonstrations[:SAMPLE_SIZE]
    unsayable = _count_unsayable(runtime, name, checked)
    if unsayable and unsayable == len(demonstrations):
        raise RatchetError(f"None of the demonstrations of {name} can be trained on: {_REMEDY}")
    if unsayable:
        yield f"{name}: of {len(checked):,} demonstrations checked, {unsayable:,} cannot be trained on: {_REMEDY}"


def _count_unsayable(runtime: Runtime, name: str, demonstrations: Sequence[Demonstration]) -> int:
    env, prompt = runtime.env(name), runtime.config.prompt
    if not prompt.holds_to_choices(env):
        return 0
    tasks = {task.id: task for task in env.all_tasks("train")}
    return sum(not demonstration_rows(TextRecorder(), prompt, env, tasks[one.task], one) for one in demonstrations)
