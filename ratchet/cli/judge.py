"""`ratchet judge`."""

from pathlib import Path
from typing import Annotated

import typer
from pydantic_core import to_json

from ratchet.cli.options import Assignments, Profile
from ratchet.config.loading import load_config
from ratchet.config.workspace import Workspace
from ratchet.judges.labelled import SHIPPED, read_labelled, scores
from ratchet.judges.roles import ROLES
from ratchet.judges.settings import EmbeddedJudgeSettings
from ratchet.llm.client import tell_user
from ratchet.methods.credit.turn_credit import JudgedSettings
from ratchet.tasks.checks.judging import compare, settle_thinking


def judge(
    labelled: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="Labelled episodes. By default, Ratchet's own.")
    ] = None,
    profile: Profile = "laptop",
    settings: Assignments = [],
    as_json: Annotated[bool, typer.Option("--json", help="Print the scores as one object.")] = False,
) -> None:
    workspace = Workspace.find()
    config = load_config(workspace.root, profile, settings)
    credit = next((one for stage in config.stages if isinstance(one := stage.method.credit, JudgedSettings)), None)
    judge, scalar = (credit.judge, credit.asks_for_numbers) if credit else (EmbeddedJudgeSettings(), False)
    episodes = read_labelled(labelled or SHIPPED)
    asked = judge.build(workspace.private, tell_user)
    if note := settle_thinking(asked):
        tell_user(note)
    compared = compare(workspace, asked, episodes, scalar, config.envs if labelled else {})
    # A number tells only whether an action was a setback.
    roles = [role for role in ROLES if role == "regression" or not scalar]
    by_outcome = {outcome: {role: part[role] for role in roles} for outcome, part in scores(compared).items()}
    failed = sum(said is None for _, _, said in compared)
    if as_json:
        print(to_json({"judge": judge.kind, "turns": len(compared), "failed": failed, **by_outcome}).decode())
        return
    source = labelled or "Ratchet's model-labelled set"
    print(f"The {judge.kind} judge on {source}: {len(episodes)} episodes, {len(compared)} turns, {failed} unjudged.")
    print(f"{'F1 (turns)':<12}", *(f"{outcome:>12}" for outcome in by_outcome))
    for role in roles:
        cells = (part[role] for part in by_outcome.values())
        print(f"{role:<12}", *(f"{'n/a' if c.f1 is None else f'{c.f1:.2f}'} ({c.labelled})".rjust(12) for c in cells))
