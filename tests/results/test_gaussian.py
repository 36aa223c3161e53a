import numpy as np
import pytest

from ratchet.results.gaussian import NEW, OLD, SWITCH, divergence, log_density, run, score_function
from tests.helpers import ratchet


def test_the_gradient_is_that_of_the_density():
    policy, x = np.array([0.3, -1.0, 0.5]), np.array([-1.2, 0.1])
    numeric = [(log_density(policy + step, x) - log_density(policy - step, x)) / 2e-6 for step in 1e-6 * np.eye(3)]
    assert score_function(policy, x) == pytest.approx(np.array(numeric).T, abs=1e-6)


def test_the_divergence_of_a_mode_that_has_moved_a_little():
    # Half the mass moves by 0.1, at a deviation of 0.5.
    assert divergence(OLD, OLD + np.array([0, 0.1, 0])) == pytest.approx(0.5 * 0.1**2 / (2 * 0.5**2), abs=1e-3)
    assert divergence(NEW, NEW) == 0


def test_sft_then_rl_is_sft_until_the_switch():
    sft, chained = run("SFT", 0).kl_to_new, run("SFT→RL", 0).kl_to_new
    assert (sft == chained).tolist().index(False) == SWITCH


def test_the_command_draws_its_plot(tmp_path):
    shown = ratchet("gaussian", "--seeds", 1, cwd=tmp_path).stdout
    assert ("TSRL" in shown, (tmp_path / "gaussian.png").read_bytes()[1:4]) == (True, b"PNG")
    assert ".svg" in ratchet("gaussian", "plot.doc", cwd=tmp_path, expect=2).stderr
