"""`ratchet judge`."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from pydantic_core import to_json

from ratchet.config.loading import load_config
from ratchet.judges.labelled import SHIPPED, read_labelled, scores
from ratchet.judges.roles import ROLES
from ratchet.judges.settings import EmbeddedJudgeSettings
from ratchet.methods.triage import JudgedSettings
from ratchet.tasks.judging import compare
from ratchet.workspace import Workspace


def judge(file: Path | None, profile: str, assignments: Sequence[str], as_json: bool) -> None:
    workspace = Workspace.find()
    credits = [stage.method.credit for stage in load_config(workspace.root, profile, assignments).stages]
    settings = next((one.judge for one in credits if isinstance(one, JudgedSettings)), EmbeddedJudgeSettings())
    labelled = read_labelled(file or SHIPPED)
    compared = compare(workspace, settings.build(workspace.private, partial(print, file=sys.stderr)), labelled)
    by_outcome, failed = scores(compared), sum(said is None for _, _, said in compared)
    if as_json:
        print(to_json({"judge": settings.kind, "turns": len(compared), "failed": failed, **by_outcome}).decode())
        return
    source = file or "Ratchet's model-labelled set"
    print(f"The {settings.kind} judge on {source}: {len(labelled)} episodes, {len(compared)} turns, {failed} unjudged.")
    print(f"{'F1 (turns)':<12}", *(f"{outcome:>12}" for outcome in by_outcome))
    for role in ROLES:
        cells = (part[role] for part in by_outcome.values())
        print(f"{role:<12}", *(f"{'n/a' if c.f1 is None else f'{c.f1:.2f}'} ({c.labelled})".rjust(12) for c in cells))
