"""What the study runs. Only the learning rate is tuned, and what is not set here is the pocket model's default."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import reduce

from ratchet.config.layers import Layer, overlay
from ratchet.config.study import named_method

SEEDS, TUNING_SEED = (0, 1, 2), 0
LEARNING_RATES = (2.5e-4, 5.0e-4, 1.0e-3)
CHAIN = ("alfworld", "webshop", "scienceworld")
SHARED: Layer = {
    "envs": {"alfworld": {"data": "official", "evaluation_samples": 2}, "webshop": {"data": "official"}},
}
_WHOLE_CHAIN: Layer = {"stages": [{"env": env} for env in CHAIN]}
_PAPERS_TSRL: Layer = {"supervision": {"delta": 0.0, "anneal_steps": 100}}
DELTA, ANNEAL = "method.supervision.delta", "method.supervision.anneal_steps"
DELTAS, ANNEAL_STEPS = (0.0, 0.25, 0.5, 0.75), (25, 50, 100, None)
Rates = Mapping[str, float]
"""The chosen learning rate of each tuned method."""


@dataclass(frozen=True)
class Method:
    title: str
    kinds: str
    """The method's kinds, joined by + as `ratchet study` names them."""
    settings: Layer = field(default_factory=dict)
    rate_of: str | None = None
    """A control takes the rate of the method that it is a control for."""

    def layer(self, rate: float) -> Layer:
        return {"method": overlay(named_method(self.kinds)["method"], self.settings), "train": {"learning_rate": rate}}


METHODS = {
    "grpo": Method("GRPO", "grpo"),
    "sft": Method("SFT", "sft"),
    "sft-grpo": Method("SFT→GRPO", "sft_then_rl"),
    "iterative": Method("iterative SFT", "iterative_sft"),
    "tsrl": Method("TSRL", "tsrl", _PAPERS_TSRL),
    "guarded": Method("TSRL + guard", "tsrl+guard", _PAPERS_TSRL, rate_of="tsrl"),
    "joint": Method("joint", "joint"),
    "luffy": Method("LUFFY", "luffy"),
    "dapo": Method("DAPO", "dapo"),
    "dapo-tsrl": Method("DAPO + TSRL", "dapo+tsrl", _PAPERS_TSRL),
    "gigpo": Method("GiGPO", "gigpo"),
    "triage": Method("TRIAGE", "triage"),
    "scalar": Method("scalar credit", "scalar"),
    "shuffled": Method("shuffled roles", "triage", {"credit": {"shuffle": True}}, rate_of="triage"),
    "lenient": Method("TRIAGE, regression unpunished", "triage", {"credit": {"regression": 0.0}}, rate_of="triage"),
    "slim": Method("SLIM", "slim"),
    "corrupted": Method("SLIM, corrupted bank", "slim", {"skills": {"start": "corrupted"}}, rate_of="slim"),
    "empty": Method("SLIM, empty bank", "slim", {"skills": {"start": "empty"}}, rate_of="slim"),
    "no-expand": Method("SLIM, no expanding", "slim", {"skills": {"ablation": "no_expand"}}, rate_of="slim"),
    "accumulate": Method("growing bank", "accumulate"),
    "withdraw": Method("shrinking bank", "withdraw"),
    "combined": Method("DAPO + TSRL + TRIAGE + SLIM", "dapo+tsrl+triage+slim", _PAPERS_TSRL),
}
TUNED = [name for name, method in METHODS.items() if not method.rate_of]
SETUPS = {
    "papers": Method("TSRL + guard, δ = 0, 100 steps", "tsrl+guard", _PAPERS_TSRL, rate_of="tsrl"),
    "guarded": Method("TSRL + guard", "tsrl+guard", rate_of="tsrl"),
    "credited": Method("… + TRIAGE", "tsrl+triage+guard", rate_of="tsrl"),
    "filtered": Method("… + TRIAGE + DAPO", "dapo+tsrl+triage+guard", rate_of="tsrl"),
    "combined": Method("… + TRIAGE + DAPO + SLIM", "dapo+tsrl+triage+slim+guard"),
}


@dataclass(frozen=True)
class Recipe:
    """One arm of an experiment."""

    title: str
    stages: tuple[tuple[str | list[str], str], ...]
    """Each stage's environment, or several to mix, and the name of its method."""

    def layer(self, rates: Rates) -> Layer:
        methods = [(env, METHODS[name], rates[METHODS[name].rate_of or name]) for env, name in self.stages]
        return {"stages": [{"env": env, **method.layer(rate)} for env, method, rate in methods]}


def _throughout(envs: tuple[str, ...], *names: str) -> dict[str, Recipe]:
    return {name: Recipe(METHODS[name].title, tuple((env, name) for env in envs)) for name in names}


EXPERIMENTS = {
    "alfworld": _throughout(
        ("alfworld",),
        *("grpo", "dapo", "gigpo", "iterative", "tsrl", "dapo-tsrl"),
        *("triage", "lenient", "scalar", "shuffled"),
        *("slim", "corrupted", "empty", "no-expand", "accumulate", "withdraw"),
        "combined",
    ),
    "chain": _throughout(CHAIN, "grpo", "sft", "sft-grpo", "slim", "tsrl", "guarded")
    | {
        "alternating": Recipe("TSRL, SLIM, TSRL", tuple(zip(CHAIN, ("tsrl", "slim", "tsrl"), strict=True))),
        "multi-task": Recipe("multi-task TSRL", ((list(CHAIN), "tsrl"),)),
    },
    "reversed": _throughout(("webshop", "alfworld"), "sft-grpo", "joint", "luffy", "tsrl"),
}
"""The first arm of each is its baseline."""


@dataclass(frozen=True)
class Batch:
    """One `ratchet study`."""

    name: str
    split: str
    arms: Mapping[str, Layer]
    seeds: tuple[int, ...]

    def profile(self) -> Layer:
        return SHARED | {"evaluation": {"split": self.split}}

    def settings(self, arm: str, seed: int) -> Layer:
        """Return the settings of one run, which lie over params.yaml."""
        return dict(reduce(overlay, (self.profile(), self.arms[arm], {"seed": seed})))


def trial_name(method: str, rate: float) -> str:
    return f"{method}-{round(rate * 1e6)}"


def tuning() -> Batch:
    """Every method gets the same three trials, on ALFWorld."""
    recipes = _throughout(("alfworld",), *TUNED)
    arms = {trial_name(name, rate): recipes[name].layer({name: rate}) for name in TUNED for rate in LEARNING_RATES}
    return Batch("tuning", "validation", arms, (TUNING_SEED,))


def experiment(name: str, rates: Rates) -> Batch:
    return Batch(name, "test", {arm: recipe.layer(rates) for arm, recipe in EXPERIMENTS[name].items()}, SEEDS)


def setups(rates: Rates, supervision: Layer) -> Batch:
    """The candidates for the laptop's defaults. `supervision` is the sweep's best."""
    swept = {"supervision": supervision}
    methods = {name: replace(method, settings=method.settings or swept) for name, method in SETUPS.items()}
    arms = {name: method.layer(rates[method.rate_of or name]) | _WHOLE_CHAIN for name, method in methods.items()}
    return Batch("setups", "validation", arms, (TUNING_SEED,))


def sweep(rates: Rates) -> Layer:
    """Return the settings of the sweep over the chain, which trains with GRPO, TSRL and the guard.

    With groups of four, every δ below 1 acts like one of `DELTAS`.
    """
    search = {"space": {DELTA: list(DELTAS), ANNEAL: list(ANNEAL_STEPS)}, "trials": len(DELTAS) * len(ANNEAL_STEPS)}
    return SHARED | METHODS["guarded"].layer(rates["tsrl"]) | _WHOLE_CHAIN | {"seed": TUNING_SEED, "sweep": search}
