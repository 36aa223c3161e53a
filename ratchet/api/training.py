"""`ratchet.train`. The run has a process of its own, as it has under `ratchet run`.

So it cannot disturb the caller's event loop, logging or random state, it loads the user's modules as they are now,
and all its GPU memory is free again when it ends.
"""

import json
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ratchet.common.errors import RatchetError
from ratchet.common.process_group import ProcessGroup

_WITHIN_A_RUN = "RATCHET_WITHIN_TRAIN"


@dataclass(frozen=True)
class FinishedRun:
    folder: Path
    """The run's folder, which holds its agents and its report."""
    metrics: dict[str, Any]
    """The content of its metrics.json."""


def train(
    settings: Mapping[str, Any] | None = None,
    *,
    profile: str | Path = "laptop",
    name: str | None = None,
    origin: str | None = None,
    workspace: str | Path = ".",
) -> FinishedRun:
    """Train through the stages, as `ratchet run` does. `settings` lie over the profile, and `origin` is its --from.

    A class may stand wherever the settings take `module:Class`. The same call again resumes. Bad input raises
    RatchetError. A folder that is in no workspace becomes one, by getting the default params.yaml.
    """
    if os.environ.get(_WITHIN_A_RUN):
        raise RatchetError('The run imports this script, so call ratchet.train under `if __name__ == "__main__":`.')
    if not isinstance(settings, Mapping | None):
        raise RatchetError(f"The settings must be a mapping, and not {settings!r}. Name a profile with `profile=`.")
    plain = _as_written(settings or {})
    assignments = [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in plain.items()]
    request = (
        [str(Path(entry).resolve()) for entry in sys.path],
        Path(workspace),
        str(profile),
        name,
        assignments,
        origin,
    )
    with tempfile.TemporaryDirectory(prefix="ratchet-") as scratch:
        asked, answered = Path(scratch, "request"), Path(scratch, "answer")
        asked.write_bytes(pickle.dumps(request))
        status = _run_to_its_end(
            [sys.executable, "-P", "-u", "-m", "ratchet.cli.for_python", str(asked), str(answered)]
        )
        if not answered.exists():
            raise RuntimeError(f"The run's process ended with status {status}. The same call again resumes the run.")
        if isinstance(answer := pickle.loads(answered.read_bytes()), Exception):
            raise answer
    return FinishedRun(answer, json.loads((answer / "metrics.json").read_bytes()))


def _as_written(value: Any) -> Any:
    """Turn Python's values into those that params.yaml would hold."""
    if isinstance(value, Mapping):
        return {_as_written(key): _as_written(part) for key, part in value.items()}
    if isinstance(value, list | tuple | range):
        return [_as_written(part) for part in value]
    if isinstance(value, Path):
        return str(value.expanduser().resolve())
    if isinstance(value, type):
        value = f"{value.__module__}:{value.__qualname__}"
    if isinstance(value, str) and value.startswith("__main__:"):
        return _importable_main(value) + value.removeprefix("__main__")
    if isinstance(value, str | int | float | None):
        return value
    # NumPy's numbers and arrays come out of many a loop over settings.
    if hasattr(value, "tolist"):
        return _as_written(value.tolist())
    raise RatchetError(f"The settings take text, numbers, lists, mappings, paths and classes, and not {value!r}.")


def _importable_main(wanted: str) -> str:
    main = sys.modules["__main__"]
    if not Path(file := getattr(main, "__file__", "")).is_file():
        raise RatchetError(
            f"{wanted.partition(':')[2]} is in no file, so the run can neither import it nor notice its edits. "
            "Put it in a module, as with `%%writefile mine.py` in a notebook."
        )
    if not (main.__spec__ or Path(file).stem.isidentifier()):
        raise RatchetError(f"The run must import {Path(file).name}, so rename it with only letters, digits and _.")
    return main.__spec__.name if main.__spec__ else Path(file).stem


def _run_to_its_end(command: list[str]) -> int:
    """Pass each Ctrl-C on, so that the run saves its step first, and raise it once the run has ended."""
    # A terminal shows the run's progress bars itself. A notebook shows only what is written to sys.stdout.
    variables, piped = os.environ | {_WITHIN_A_RUN: "1"}, {}
    if sys.stdout is not sys.__stdout__:
        piped = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        # Jupyter sets FORCE_COLOR, with which Rich would redraw its bars into the cell twice a second.
        variables["TTY_COMPATIBLE"] = "0"
    group = ProcessGroup(command, stdin=subprocess.DEVNULL, env=variables, errors="replace", **piped)
    process, interruption = group.process, None
    sys.stdout.flush()
    try:
        while process.returncode is None:
            try:
                for line in process.stdout or ():
                    print(line, end="", flush=True)
                process.wait()
            except KeyboardInterrupt as error:
                interruption = error
                process.send_signal(signal.SIGINT)
    finally:
        group.kill()
    if interruption:
        raise interruption
    return process.returncode
