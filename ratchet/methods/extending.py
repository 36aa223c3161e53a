"""How far a stage trains just as a longer one would, and so can be the start of one."""

from ratchet.methods.settings import MethodAxes
from ratchet.methods.skills.growing import GrowingSettings
from ratchet.methods.skills.withdraw import WithdrawSettings
from ratchet.methods.supervision.iterative_sft import IterativeSftSettings
from ratchet.methods.supervision.sft_then_rl import SftThenRlSettings
from ratchet.training.settings import TrainSettings


def why_length_matters(method: MethodAxes, train: TrainSettings) -> str | None:
    """What it is that ties the whole stage to its number of steps, if anything does."""
    if train.schedule != "constant":
        return f"the {train.schedule} schedule of its learning rate"
    if isinstance(method.supervision, SftThenRlSettings) and method.supervision.sft_steps is None:
        return "its switch from SFT to RL, for which sft_steps is not set"
    if isinstance(method.skills, WithdrawSettings):
        return "the schedule on which its skills are withdrawn"
    return None


def lasting_steps(method: MethodAxes, train: TrainSettings) -> int:
    """How many of the stage's first steps every longer one shares."""
    if why_length_matters(method, train):
        return 0
    lasting = train.steps
    if isinstance(method.supervision, IterativeSftSettings):
        # A last round that was cut short played fewer tasks.
        lasting -= train.steps % method.supervision.round_steps
    if isinstance(method.skills, GrowingSettings):
        # The last step has a closing audit.
        lasting = min(lasting, train.steps - 1)
    return lasting
