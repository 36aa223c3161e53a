"""Decides when a scheduler's notice of a time limit is too short for a step and its checkpoint."""

import math
import os

from ratchet.common.errors import RatchetError

NOTICE_VARIABLE = "RATCHET_NOTICE_SECONDS"
_MARGIN = 2
"""A step may take this many times as long as the longest so far, since its episodes and its rounds vary."""


class Notice:
    """The time between a scheduler's signal and its kill, which `infra/slurm-run.sh` states in the environment."""

    def __init__(self) -> None:
        stated = os.environ.get(NOTICE_VARIABLE, "")
        if stated and not stated.isdecimal():
            raise RatchetError(f"{NOTICE_VARIABLE} must be a whole number of seconds, and is {stated!r}.")
        self._seconds = int(stated) if stated else math.inf
        self._longest_step: dict[bool, float] = {}

    def note_step(self, seconds: float, validated: bool) -> None:
        self._longest_step[validated] = max(seconds, self._longest_step.get(validated, 0.0))

    def may_not_cover(self, validates: bool, checkpoint_seconds: float | None) -> bool:
        """Whether the next step and its checkpoint might outlast the notice. What has not been timed yet might."""
        saving = math.inf if checkpoint_seconds is None else checkpoint_seconds
        return _MARGIN * (self._longest_step.get(validates, math.inf) + saving) > self._seconds
