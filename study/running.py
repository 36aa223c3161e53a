"""Has the `ratchet` command make the runs that the results lack, and keeps each as soon as it has finished."""

import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ratchet.common.errors import RatchetError
from ratchet.config.layers import Layer, write_yaml
from ratchet.config.loading import PARAMS_FILE
from ratchet.results.arm_lookup import study_run_name
from ratchet.storage.store import fingerprint
from study.plan import Batch
from study.records import Results

_RATCHET = Path(sys.executable).with_name("ratchet")
_POLL_SECONDS = 5


@dataclass(frozen=True)
class Laboratory:
    workspace: Path
    results: Results
    workers: int

    def set_up(self, sources: Mapping[str, Path | None]) -> None:
        if not (self.workspace / PARAMS_FILE).is_file():
            self.workspace.mkdir(parents=True, exist_ok=True)
            self._ratchet(["init"])
        for env, source in sources.items():
            if source:
                self._ratchet(["data", "import", env, str(source.resolve())])
            elif not (self.workspace / "data/raw/official" / env).is_dir():
                raise RatchetError(f"The study needs the official {env} data. Name its folder or archive as --{env}.")

    def run(self, batch: Batch) -> None:
        # A study runs all its methods with all its seeds, so only seeds that lack the same arms can go together.
        missing, seeds_by_arms = self.results.missing(batch), defaultdict(list)
        for seed in batch.seeds:
            if arms := tuple(arm for arm, own in missing if own == seed):
                seeds_by_arms[arms].append(seed)
        for arms, seeds in seeds_by_arms.items():
            if len(arms) > 1:
                self._study(batch, arms, seeds)
            else:
                for seed in seeds:
                    self._lone_run(batch, arms[0], seed)

    def _study(self, batch: Batch, arms: Sequence[str], seeds: Sequence[int]) -> None:
        name = self._profile(batch.name, batch.profile() | {"study": {"methods": batch.arms}})
        waiting = [(arm, seed) for seed in seeds for arm in arms]

        def keep_finished() -> None:
            for arm, seed in list(waiting):
                if ((run := self.workspace / "runs" / name / study_run_name(arm, seed)) / "metrics.json").is_file():
                    self.results.keep(batch, arm, seed, run)
                    waiting.remove((arm, seed))

        options = ["--set", f"study.seeds={list(seeds)}", "--workers", str(self.workers)]
        self._ratchet(["study", *arms, "--profile", name, "--name", name, *options], keep_finished)

    def _lone_run(self, batch: Batch, arm: str, seed: int) -> None:
        """Make a single run with `ratchet run`, since `ratchet study` needs two methods or more."""
        unpublished = {"registry": {"enabled": False}, "publish": {"enabled": False}}
        name = self._profile(study_run_name(arm, seed), batch.settings(arm, seed) | unpublished)
        run = self.workspace / "runs" / name
        try:
            self._ratchet(["run", "--profile", name, "--name", name])
        except RatchetError:
            # A run whose agent has lost an ability exits with 1, and is a result like any other.
            if not (run / "metrics.json").is_file():
                raise
        self.results.keep(batch, arm, seed, run)

    def _profile(self, stem: str, layer: Layer) -> str:
        """Write a profile named after its content, so that a changed plan never meets an earlier run's folder."""
        name = f"{stem}-{fingerprint(layer)[:8]}"
        write_yaml(self.workspace / "profiles" / f"{name}.yaml", layer, "Written from study/plan.py.")
        return name

    def _ratchet(self, arguments: Sequence[str], meanwhile: Callable[[], None] = lambda: None) -> None:
        with subprocess.Popen([_RATCHET, *arguments], cwd=self.workspace) as process:
            while process.returncode is None:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_POLL_SECONDS)
                meanwhile()
        if process.returncode:
            raise RatchetError(f"`ratchet {arguments[0]}` failed. The same command goes on from where it stopped.")
