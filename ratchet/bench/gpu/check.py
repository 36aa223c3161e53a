"""Runs the parts of the check in turn, and gives the verdict."""

import time
import traceback
from collections.abc import Callable, Iterator, Mapping

import torch
import transformers

from ratchet.bench.gpu.subject import Record
from ratchet.common.errors import RatchetError
from ratchet.models.memory_errors import out_of_memory_as
from ratchet.models.slow_paths import announcing_to

Part = Callable[[], Iterator[Record]]


def run_parts(parts: Mapping[str, Part], device: torch.device) -> Iterator[Record]:
    """The last record is the verdict. A part that fails does not stop the others."""
    transformers.utils.logging.disable_progress_bar()
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    yield {"part": "machine", "device": name, "torch": torch.__version__, "transformers": transformers.__version__}
    failed, seconds = [], {}
    for name, part in parts.items():
        started = time.perf_counter()
        for record in _records(part):
            failed += [name] if not record.get("passed", True) else []
            yield {"part": name} | record
        seconds[name] = round(time.perf_counter() - started, 1)
    verdict = {"part": "verdict", "passed": not failed, "failed": list(dict.fromkeys(failed)), "seconds": seconds}
    yield verdict | {"not_checked": ["vLLM", "DeepSpeed", "Ray"]}


def _records(part: Part) -> Iterator[Record]:
    slow_paths: list[str] = []
    try:
        with announcing_to(slow_paths.append), out_of_memory_as("It ran out of memory."):
            yield from part()
    except RatchetError as error:
        yield {"error": str(error), "passed": False}
    except Exception:
        # An error of CUDA is what the check is there to find.
        yield {"error": traceback.format_exc(limit=-4), "passed": False}
    yield from ({"slow_path": message, "passed": False} for message in dict.fromkeys(slow_paths))
