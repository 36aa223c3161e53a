"""Environments, and the names that you need to write your own."""

from ratchet.common.errors import EnvironmentFaultError
from ratchet.envs.base import (
    Advice,
    Environment,
    EnvSettings,
    Expert,
    History,
    Observation,
    Session,
    Split,
    Task,
    Wording,
)

__all__ = [
    "Advice",
    "EnvSettings",
    "Environment",
    "EnvironmentFaultError",
    "Expert",
    "History",
    "Observation",
    "Session",
    "Split",
    "Task",
    "Wording",
]
