"""As a program in a mount namespace: a run on a small disk of its own, which fills up at one moment after another."""

import json
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from ratchet.common.errors import OutageError
from ratchet.common.process_setup import take_over_process
from tests.helpers import Noted, door_stages, make_workspace, run_plainly

SETTINGS = (door_stages("a"), "train={steps: 6, checkpoint_every: 2}")
MOMENTS = (("Base model", 0), ("Training", 3), ("Training", 6), ("Evaluating the agent after a", 0))


class Filling(Noted):
    def __init__(self, ballast, work, step):
        super().__init__()
        self._ballast, self._work, self._step = ballast, work, step

    def activity(self, title, total):
        activity = super().activity(title, total)
        self.update(0)
        return activity

    def update(self, done, note=""):
        if self.titles[-1].startswith(self._work) and self._step == done:
            with suppress(OSError), self._ballast.open("ab", buffering=0) as file:
                while True:
                    file.write(bytes(2**20))


if __name__ == "__main__":
    take_over_process()
    disk, kept = map(Path, sys.argv[1:])
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "none", disk], check=True)
    workspace, ballast, stops = make_workspace(disk / "workspace"), disk / "ballast", []
    for moment in MOMENTS:
        try:
            run_plainly(workspace, *SETTINGS, name="n", progress=Filling(ballast, *moment))
        except OutageError as error:
            stops.append(str(error))
        ballast.unlink()
    shutil.copytree(run_plainly(workspace, *SETTINGS, name="n").folder.path, kept)
    (kept / "stops.json").write_text(json.dumps(stops))
