"""Continual reinforcement learning for language-model agents."""

from ratchet.api.environments import environment
from ratchet.api.training import FinishedRun, train
from ratchet.common.errors import RatchetError

__all__ = ["FinishedRun", "RatchetError", "environment", "train"]
