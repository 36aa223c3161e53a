"""As a program: a whole run on a local Ray, in which an environment's worker and then a learner's rank are killed."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import psutil

from ratchet.common.progress import Activity
from ratchet.config.engines import RaySettings
from ratchet.config.workspace import Workspace
from ratchet.tasks.engines.placement import _cluster
from tests.helpers import DOORS, Noted, run_plainly

SETTINGS = (
    *("train.checkpoint_every=2", "train.steps=5", "model.device=cpu"),
    *("method.retention={kind: guard, anchor: {samples: 8, tokens: 8}}", "probes=[{kind: own_text, samples: 4}]"),
    "method.credit.kind=examples.brevity:BrevitySettings",
)
ON_RAY = (
    "engines={learner: {kind: deepspeed, ranks: 2, zero: 3}, ray: {address: local}}",
    f'envs={{"{DOORS}": {{max_turns: 3, workers: 1}}}}',
)


class Killer(Noted, Activity):
    def __init__(self):
        super().__init__()
        self.victims, self.steps, self.seen = {1: "RatchetEnvironment", 3: "RatchetLearner"}, [], set()

    @contextmanager
    def activity(self, title, total):
        yield self if title.startswith("Training") else Activity()

    def update(self, done, note=""):
        self.steps.append(done)
        ours = [child for child in psutil.Process().children(recursive=True) if child.status() != "zombie"]
        self.seen.update(ours)
        if name := self.victims.pop(done, None):
            [child for child in ours if name in " ".join(child.cmdline())][-1].kill()


if __name__ == "__main__":
    root, killer = Path(sys.argv[1]), Killer()
    # From a thread that then ends, as when an environment's lane is the first to need Ray.
    with closing(_cluster(RaySettings(address="local"))) as cluster:
        with ThreadPoolExecutor(1) as lane:
            lane.submit(cluster.connect).result()
        run_plainly(Workspace(root), *SETTINGS, *ON_RAY, name="ray", progress=killer)
    left = [child.name() for child in psutil.wait_procs(killer.seen, timeout=30)[1] if child.status() != "zombie"]
    (root / "seen.json").write_text(json.dumps({"said": killer.said, "steps": killer.steps, "left": left}))
