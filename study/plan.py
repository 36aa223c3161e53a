"""What the study runs. Only the learning rate is tuned, and what is not set here has its default."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path

from ratchet.config.layers import Layer, overlay, read_layer
from ratchet.config.loading import profile_file
from ratchet.config.study import named_method

TUNING_SEEDS, FIRST_SEED, PILOT_SEEDS = (0, 1, 2), 11, 3
LEARNING_RATES = (2.5e-4, 5.0e-4, 1.0e-3)
OFFICIAL: Layer = {
    "envs": {"alfworld": {"data": "official", "evaluation_samples": 2}, "webshop": {"data": "official"}},
}
# The paper's λ reaches zero after two thirds of a stage, and a pocket stage has 50 steps, or 20 in ScienceWorld.
_ANNEAL_STEPS = {"alfworld": 33, "webshop": 33, "scienceworld": 13}
CHAIN = tuple(_ANNEAL_STEPS)
Rates = Mapping[str, float]
"""The chosen learning rate of each tuned method."""


@dataclass(frozen=True)
class Method:
    title: str
    kinds: str
    """The method's kinds, joined by + as `ratchet study` names them."""
    settings: Layer = field(default_factory=dict)
    rate_of: str | None = None
    """A variant takes the rate of the method that it alters."""

    def stage(self, env: str, rate: float) -> Layer:
        method = named_method(self.kinds)["method"]
        if method["supervision"]["kind"] == "tsrl":
            method = overlay(method, {"supervision": {"delta": 0.0, "anneal_steps": _ANNEAL_STEPS[env]}})
        return {"env": env, "method": overlay(method, self.settings), "train": {"learning_rate": rate}}


METHODS = {
    "grpo": Method("GRPO", "grpo"),
    "sft-grpo": Method("SFT→GRPO", "sft_then_rl"),
    "tsrl": Method("TSRL", "tsrl"),
    "eager": Method("TSRL, δ = 0.5", "tsrl", {"supervision": {"delta": 0.5}}, rate_of="tsrl"),
    "fixed": Method("TSRL, λ fixed at 1", "tsrl", {"supervision": {"anneal_steps": None}}, rate_of="tsrl"),
    "live": Method("TSRL + live replay", "tsrl+live", rate_of="tsrl"),
    "guarded": Method("TSRL + guard", "tsrl+guard", rate_of="tsrl"),
    "triage": Method("TRIAGE", "triage"),
    "slim": Method("SLIM", "slim"),
}
TUNED = [name for name, method in METHODS.items() if not method.rate_of]
ONE_RATE = ("sft-grpo", "tsrl")
"""These share a rate. They are compared on forgetting, which a lower rate would reduce by itself."""


@dataclass(frozen=True)
class Design:
    """An experiment on the pocket model."""

    arms: tuple[str, ...]
    """The names of its methods, of which the first is the baseline."""
    seeds: int
    envs: tuple[str, ...] = CHAIN

    def shared(self) -> Layer:
        return OFFICIAL

    def layer(self, arm: str, rates: Rates) -> Layer:
        method = METHODS[arm]
        return {"stages": [method.stage(env, rates[method.rate_of or arm]) for env in self.envs]}


class SmallDesign(Design):
    """An experiment in which the arms change only the kinds of the profile `small`, and keep its other settings."""

    def shared(self) -> Layer:
        return dict(overlay(read_layer(profile_file(Path(), "small")), OFFICIAL))

    def layer(self, arm: str, rates: Rates) -> Layer:
        return named_method(METHODS[arm].kinds)


# The pilot asks for more seeds than these, which are about as many as six hours on two cores allow.
EXPERIMENTS = {
    "alfworld": Design(("grpo", "tsrl", "eager", "fixed", "triage", "slim"), seeds=24, envs=("alfworld",)),
    "chain": Design(("grpo", "sft-grpo", "tsrl", "live"), seeds=16),
    "small": SmallDesign(("tsrl", "sft-grpo", "grpo", "guarded"), seeds=5),
}
PILOTED = ("alfworld", "chain")


@dataclass(frozen=True)
class Batch:
    """One `ratchet study`."""

    name: str
    split: str
    arms: Mapping[str, Layer]
    seeds: tuple[int, ...]
    shared: Layer

    def profile(self) -> Layer:
        return self.shared | {"evaluation": {"split": self.split}}

    def settings(self, arm: str, seed: int) -> Layer:
        """Return the settings of one run, which lie over params.yaml."""
        return dict(reduce(overlay, (self.profile(), self.arms[arm], {"seed": seed})))


def trial_name(method: str, rate: float) -> str:
    return f"{method}-{round(rate * 1e6)}"


def tuning() -> Batch:
    """Every method gets the same three rates, on ALFWorld."""
    arms = {
        trial_name(name, rate): {"stages": [METHODS[name].stage("alfworld", rate)]}
        for name in TUNED
        for rate in LEARNING_RATES
    }
    return Batch("tuning", "validation", arms, TUNING_SEEDS, OFFICIAL)


def pilot(name: str, rates: Rates) -> Batch:
    """The experiment's first seeds on validation tasks. The experiment takes their trained stages from the store."""
    batch = experiment(name, rates)
    return replace(batch, name=f"pilot-{name}", split="validation", seeds=batch.seeds[:PILOT_SEEDS])


def experiment(name: str, rates: Rates) -> Batch:
    design = EXPERIMENTS[name]
    arms = {arm: design.layer(arm, rates) for arm in design.arms}
    return Batch(name, "test", arms, tuple(range(FIRST_SEED, FIRST_SEED + design.seeds)), design.shared())
