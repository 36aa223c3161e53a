"""Finds which received demonstrations win in which environment, since a folder feeds its earlier batches too."""

from collections import Counter
from collections.abc import Sequence

from ratchet.common.errors import OutageError, RatchetError
from ratchet.envs.base import Environment
from ratchet.tasks.inbox.intake import ReceivedFile, as_in_inbox
from ratchet.training.demonstrations import Demonstration, replay_all
from ratchet.training.own_demonstrations import read_own


class Placing:
    def __init__(self, files: Sequence[ReceivedFile]) -> None:
        self.files = files
        self.placed = Counter[str]()
        """The number of each file's demonstrations that have won somewhere, by the file's mark."""
        self.problems: dict[str, str] = {}
        """Why the last environment that was tried did not take all of a file, by the file's mark."""

    def winning_in(self, env: Environment) -> tuple[list[ReceivedFile], dict[str, Demonstration]]:
        """Give the files that have demonstrations of this environment's training tasks, and those by their task."""
        files, winning = [], dict[str, Demonstration]()
        for file in self.files:
            if own := self._winning_of(env, file):
                files.append(file)
                winning |= own
                self.placed[file.arrival.mark] += len(own)
        return files, winning

    def _winning_of(self, env: Environment, file: ReceivedFile) -> dict[str, Demonstration]:
        try:
            own = read_own(env, file.arrival.copy)
        except OutageError:
            raise
        except RatchetError as error:
            self.problems[file.arrival.mark] = as_in_inbox(error, file.arrival)
            return {}
        replays = list(zip(own.kept, replay_all(env, own.kept), strict=True))
        lost = [f"Task {one.task!r}: {played.problem}." for one, played in replays if played.problem]
        self.problems[file.arrival.mark] = " ".join([*lost[:3], *list(own.report())[1:]])
        return {one.task: one for one, played in replays if not played.problem}
