"""The TSRL paper's toy study. The paper gives no constants, so all of these are Ratchet's.

The policy is a mixture of two Gaussians, with a weight and two means to learn. It starts as the old target. The new
target keeps one mode and moves the other. Each task asks for one of the new modes, and an answer near it wins.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit
from scipy.stats import norm

from ratchet.methods.supervision.tsrl import is_triggered, supervision_weight

Array = NDArray[np.float64]
OLD, NEW = np.array([0.0, -3.0, 0.0]), np.array([0.0, 3.0, 0.0])
"""The old and the new target. Each is the logit of the first mode's weight, followed by the two means."""
SIGMA, WINNING_DISTANCE = 0.5, 1.0
STEPS, SWITCH, ANNEAL_STEPS, TASKS, GROUP_SIZE, RATE = 300, 150, 200, 16, 8, 0.05
METHODS = ("SFT", "RL", "SFT→RL", "TSRL")
_GRID, _SPACING = np.linspace(-8, 8, 801, retstep=True)


@dataclass(frozen=True)
class ToyCurves:
    kl_to_old: Array
    kl_to_new: Array
    trigger_rate: Array


def _log_parts(policy: Array, x: Array) -> Array:
    weights = np.array([expit(policy[0]), expit(-policy[0])])
    return np.asarray(np.log(weights) + norm.logpdf(x[..., None], policy[1:], SIGMA))


def log_density(policy: Array, x: Array) -> Array:
    return np.asarray(np.logaddexp.reduce(_log_parts(policy, x), axis=-1))


def score_function(policy: Array, x: Array) -> Array:
    """The gradient of `log_density` at each x."""
    shares = np.exp(_log_parts(policy, x) - log_density(policy, x)[..., None])
    return np.concatenate([shares[..., :1] - expit(policy[0]), shares * (x[..., None] - policy[1:]) / SIGMA**2], -1)


def divergence(target: Array, policy: Array) -> float:
    wanted = log_density(target, _GRID)
    return float(np.sum(np.exp(wanted) * (wanted - log_density(policy, _GRID))) * _SPACING)


def run(method: str, seed: int) -> ToyCurves:
    rng, policy, rows = np.random.default_rng(seed), OLD.copy(), []
    for step in range(STEPS):
        wanted = rng.choice(NEW[1:], TASKS)
        imitation = score_function(policy, rng.normal(wanted, SIGMA))
        answers = rng.normal(np.where(rng.random((TASKS, GROUP_SIZE)) < expit(policy[0]), *policy[1:]), SIGMA)
        wins = (abs(answers - wanted[:, None]) < WINNING_DISTANCE).astype(float)
        advantages = (wins - wins.mean(1, keepdims=True)) / (wins.std(1, ddof=1, keepdims=True) + 1e-6)
        triggered = np.array([is_triggered(rate, 0) for rate in wins.mean(1)])
        gradient = (advantages[..., None] * score_function(policy, answers)).mean((0, 1))
        if method == "SFT" or (method == "SFT→RL" and step < SWITCH):
            gradient = imitation.mean(0)
        elif method == "TSRL":
            gradient += supervision_weight(step, ANNEAL_STEPS) * (triggered[:, None] * imitation).mean(0)
        policy += RATE * gradient
        rows.append((divergence(OLD, policy), divergence(NEW, policy), triggered.mean()))
    return ToyCurves(*np.array(rows).T)
