"""`ratchet data import`."""

import tempfile
from pathlib import Path

from ratchet.config.loading import env_settings
from ratchet.files import is_archive, unpack
from ratchet.tasks.versioning import record_raw_data
from ratchet.workspace import Workspace, importer_of


def import_data(env: str, source: Path) -> None:
    workspace = Workspace.find()
    importer_of(env)
    held_to_sample = env_settings(workspace.root, env).data == "sample"
    workspace.private.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="unpacked-", dir=workspace.private) as unpacked:
        if is_archive(source):
            unpack(source, Path(unpacked))
            source = Path(unpacked)
        summary = workspace.import_data(env, source)
    print(f"Imported {summary}.")
    if held_to_sample:
        print(f"To use them, take `data: sample` out of envs.{env} in params.yaml.")
    else:
        print(f"{env} now uses the official data in this workspace.")
    workspace.write_samples(replace=False)
    record_raw_data(workspace)
