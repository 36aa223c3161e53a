"""Carries the frozen weights of earlier stages into a stage's result, so that the result is a whole agent."""

import shutil
from collections.abc import Callable, Sequence
from itertools import takewhile
from pathlib import Path

from ratchet.config.model import is_pocket
from ratchet.config.schema import StageSettings, envs_of
from ratchet.results.routes import ROUTES_FILE, STAGE_MODELS, Routes
from ratchet.storage.files import write_json
from ratchet.tasks.agents.snapshot import Snapshot


def routes_after(start: Snapshot, stages: Sequence[StageSettings], stage: StageSettings) -> Routes | None:
    """Give the routes of the agent that `stage` makes from `start`, or None if its own weights play everything.

    What is frozen stays so under any later kind of retention, until a stage trains on that environment again.
    """
    earlier = list(takewhile(lambda one: one.name != stage.name, stages))
    heir = earlier[-1].name if earlier and stage.method.retention.freezes_earlier else stage.name
    frozen = start.routes.frozen if start.routes else {}
    envs = dict.fromkeys(envs_of(earlier), heir) | frozen | dict.fromkeys(stage.envs, stage.name)
    routes = Routes(newest=stage.name, envs=envs)
    return routes if routes.frozen else None


def keep_frozen(start: Snapshot, routes: Routes, result: Path, say: Callable[[str], None]) -> None:
    """The files are copied byte for byte, so the store finds the evaluations that those weights have had already."""
    # Only now, since these import transformers, and writing dvc.yaml needs none of it.
    from ratchet.models.loading.adapter_base import base_of, is_adapter
    from ratchet.tasks.agents.pinning import has_pin, pin_base

    for stage, source in {stage: start.model_for(env) for env, stage in routes.frozen.items()}.items():
        copy = Path(shutil.copytree(source, result / STAGE_MODELS / stage))
        if is_adapter(source):
            # The first release left the pin to the run's record, which a copy in this place would not find.
            if not (base := base_of(source)).is_carried and not has_pin(copy):
                pin_base(copy, base)
        elif source == start.model and not is_pocket(source):
            say(f"{stage} has no adapter, so a whole copy of its weights is frozen. Set model.lora to keep far less.")
    write_json(result / ROUTES_FILE, routes)
