"""The process in which `ratchet.train` runs. Its arguments are the files of the request and of the answer."""

import pickle
import signal
import sys
from pathlib import Path

from ratchet.common.errors import EnvironmentFaultError, RatchetError, portable
from ratchet.common.process_setup import take_over_process


def _train(
    path: list[str], folder: Path, profile: str, name: str | None, settings: list[str], origin: str | None
) -> Path:
    from ratchet.cli.run import checked_config, train_and_show
    from ratchet.config.loading import PARAMS_FILE, PARAMS_TEMPLATE
    from ratchet.config.workspace import Workspace
    from ratchet.storage.files import read_text, write_text

    # In the caller's order, so that a name means the module that it means there.
    sys.path[:] = dict.fromkeys([*path, *sys.path])
    if not Workspace.around(folder):
        write_text(folder / PARAMS_FILE, read_text(PARAMS_TEMPLATE))
        print(f"{folder.resolve()} is a workspace now, with the default {PARAMS_FILE}.")
    workspace = Workspace.find(folder)
    checked_config(workspace, profile, name, settings, origin)
    return train_and_show(workspace, profile, name, settings, origin, again="ratchet.train(...)")[0]


if __name__ == "__main__":
    take_over_process()
    # The caller passes its Ctrl-C on as this signal, which a job in the background would otherwise inherit as ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    answer: object
    try:
        answer = _train(*pickle.loads(Path(sys.argv[1]).read_bytes()))
    except (RatchetError, EnvironmentFaultError) as error:
        answer = portable(error)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    Path(sys.argv[2]).write_bytes(pickle.dumps(answer))
