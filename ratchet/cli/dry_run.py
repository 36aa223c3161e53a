"""`ratchet run --dry-run`. What it prints would serve as a params.yaml, so all else is a comment."""

import math
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence

from ruamel.yaml import YAML

from ratchet.common.errors import RatchetError
from ratchet.config.gpu_advice import changes_that_fit
from ratchet.config.gpu_memory import GB, MemoryEstimate
from ratchet.config.model import POCKET
from ratchet.config.schema import Config
from ratchet.config.workspace import Workspace
from ratchet.models.shape import gpu_sizes, shape_of
from ratchet.tasks.checks.preflight import check_models
from ratchet.tasks.runtime.runtime import Runtime

Configure = Callable[[Sequence[str]], Config]
"""The run's configuration, with some more of --set."""


def dry_run(workspace: Workspace, configure: Configure, gpu_gigabytes: float | None) -> None:
    """With `gpu_gigabytes` the run is meant for another machine, so this one's devices and engines are not checked."""
    if gpu_gigabytes is not None and not 0 < gpu_gigabytes < math.inf:
        raise RatchetError(f"--gpu-memory must be a size in GB, such as 80, and not {gpu_gigabytes:g}.")
    config = configure([])
    with Runtime(workspace, config) as runtime:
        if gpu_gigabytes is None:
            runtime.engines.check()
        check_models(runtime)
        if config.model.name == POCKET:
            notes = ["The pocket model is too small to fill a GPU."] if gpu_gigabytes else []
        elif gpu_gigabytes:
            notes = list(_memory_notes(configure, gpu_gigabytes * GB, None))
        elif runtime.engines.device_type == "cuda" and _runs_here(config) and (sizes := gpu_sizes()):
            index = config.model.device.partition(":")[2]
            notes = list(_memory_notes(configure, sizes[int(index)] if index else min(sizes), len(sizes)))
        else:
            notes = ["This run uses no GPU of this machine. `--gpu-memory GB` estimates it for GPUs of that size."]
    for env, settings in config.envs.items():
        print(f"# {env}: {workspace.data(env, settings).origin} data")
    YAML().dump(config.model_dump(mode="json"), sys.stdout)
    for note in notes:
        print(f"# {note}")


def _runs_here(config: Config) -> bool:
    return config.engines.ray is None or config.engines.ray.address == "local"


def _memory_notes(configure: Configure, gpu_size: float, present: int | None) -> Iterator[str]:
    def estimate_with(changes: Sequence[str]) -> MemoryEstimate:
        config = configure(changes)
        return MemoryEstimate(config, shape_of(config.model), config.model.precision != "float32", gpu_size)

    estimate = estimate_with([])
    gpus = f"{estimate.gpu_count} × {gpu_size / GB:.3g} GB"
    yield f"Estimated GPU memory on {gpus}, if rows reach {estimate.longest_row} tokens:"
    for gpu in estimate.gpus():
        verdict = "fits" if estimate.fits(gpu) else "DOES NOT FIT"
        yield f"  {gpu.title}: {gpu.peak / GB:.1f} of {gpu.share * gpu_size / GB:.1f} GB, {verdict}"
        for name, size in sorted(gpu.at_peak.items(), key=lambda part: -part[1]):
            if size >= GB / 20:
                yield f"    {size / GB:6.1f}  {name}"
    if present is not None and present < estimate.gpu_count:
        yield f"It needs {estimate.gpu_count} GPUs, and this machine has {present}."
    if estimate.everything_fits:
        return
    if changes := changes_that_fit(configure([]), estimate_with):
        yield f"It would fit with: {shlex.join(word for change in changes for word in ('--set', change))}"
    else:
        yield (
            "It needs larger GPUs, or the model split over more of them: engines.learner of kind deepspeed with "
            "zero: 3, and engines.sampler of kind vllm with more gpus."
        )
