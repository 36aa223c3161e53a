"""`ratchet judge`."""

from collections.abc import Sequence
from pathlib import Path

from pydantic_core import to_json

from ratchet.config.loading import load_config
from ratchet.config.workspace import Workspace
from ratchet.judges.labelled import SHIPPED, read_labelled, scores
from ratchet.judges.roles import ROLES
from ratchet.judges.settings import EmbeddedJudgeSettings
from ratchet.llm.client import tell_user
from ratchet.methods.credit.turn_credit import JudgedSettings
from ratchet.tasks.checks.judging import compare, settle_thinking


def judge(file: Path | None, profile: str, assignments: Sequence[str], as_json: bool) -> None:
    workspace = Workspace.find()
    config = load_config(workspace.root, profile, assignments)
    credit = next((one for stage in config.stages if isinstance(one := stage.method.credit, JudgedSettings)), None)
    settings, scalar = (credit.judge, credit.asks_for_numbers) if credit else (EmbeddedJudgeSettings(), False)
    labelled = read_labelled(file or SHIPPED)
    asked = settings.build(workspace.private, tell_user)
    if note := settle_thinking(asked):
        tell_user(note)
    compared = compare(workspace, asked, labelled, scalar, config.envs if file else {})
    # A number tells only whether an action was a setback.
    roles = [role for role in ROLES if role == "regression" or not scalar]
    by_outcome = {outcome: {role: part[role] for role in roles} for outcome, part in scores(compared).items()}
    failed = sum(said is None for _, _, said in compared)
    if as_json:
        print(to_json({"judge": settings.kind, "turns": len(compared), "failed": failed, **by_outcome}).decode())
        return
    source = file or "Ratchet's model-labelled set"
    print(f"The {settings.kind} judge on {source}: {len(labelled)} episodes, {len(compared)} turns, {failed} unjudged.")
    print(f"{'F1 (turns)':<12}", *(f"{outcome:>12}" for outcome in by_outcome))
    for role in roles:
        cells = (part[role] for part in by_outcome.values())
        print(f"{role:<12}", *(f"{'n/a' if c.f1 is None else f'{c.f1:.2f}'} ({c.labelled})".rjust(12) for c in cells))
