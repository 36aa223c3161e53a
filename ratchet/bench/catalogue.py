"""The benchmarks, described without importing any of them."""

from dataclasses import dataclass
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from ratchet.common.errors import RatchetError, suggestion

if TYPE_CHECKING:
    from ratchet.bench.timing import Timing
    from ratchet.bench.workload import Workload


@dataclass(frozen=True)
class SpeedBenchmark:
    name: str
    baseline: str
    target: float
    function: str
    peers: tuple[str, ...] = ()

    def check_installed(self) -> None:
        if missing := [peer for peer in self.peers if find_spec(peer) is None]:
            raise RatchetError(f"It needs {' and '.join(missing)}: `pip install 'ratchet-rl[bench]'`.")

    def measure(self, workload: "Workload") -> "Timing":
        timing: Timing = resolve_name(f"ratchet.bench.{self.function}")(workload)
        return timing


BENCHMARKS = (
    SpeedBenchmark("alfworld_engine", "the official ALFWorld engine", 300, "engines:alfworld_engine", ("alfworld",)),
    SpeedBenchmark("scienceworld_step", "ScienceWorld's stock Python step", 4, "engines:scienceworld_step"),
    SpeedBenchmark(
        "iteration_vs_trl",
        "TRL's GRPOTrainer on the official engine",
        20,
        "iterations:iteration_vs_trl",
        ("trl", "alfworld"),
    ),
    SpeedBenchmark("trainer_vs_trl", "TRL's GRPOTrainer on Ratchet's engine", 3, "iterations:trainer_vs_trl", ("trl",)),
    SpeedBenchmark(
        "pretrained_vs_trl", "TRL's GRPOTrainer on Ratchet's engine", 3, "iterations:pretrained_vs_trl", ("trl",)
    ),
    SpeedBenchmark("shared_prefix_update", "padded rows", 2, "updates:shared_prefix_update"),
)


def benchmark_named(name: str) -> SpeedBenchmark:
    known = {benchmark.name: benchmark for benchmark in BENCHMARKS}
    if name not in known:
        raise RatchetError(f"There is no benchmark {name!r}.{suggestion(name, known)} There are: {', '.join(known)}.")
    return known[name]
