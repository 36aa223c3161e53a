"""`ratchet data sample`, `ratchet data import` and `ratchet data fetch`."""

import shutil
import tempfile
from pathlib import Path
from typing import Annotated

import pooch
import typer

from ratchet.cli.options import EnvName
from ratchet.common.errors import RatchetError
from ratchet.config.loading import env_settings
from ratchet.config.workspace import Workspace, importable
from ratchet.envs.downloads import download
from ratchet.envs.source_files import data_files, listed, named_as
from ratchet.storage.archives import is_archive, unpack
from ratchet.tasks.tracking.versioning import record_raw_data


def import_data(
    env: EnvName, folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder or an archive.")]
) -> None:
    workspace = Workspace.find()
    name, benchmark = importable(env)
    imported = workspace.raw_data / "official" / benchmark.data
    earlier = data_files(imported)
    held_to_sample = env_settings(workspace.root, name).data == "sample"
    if folder.is_file() and not is_archive(folder):
        raise RatchetError(f"{folder} is a single file. Name the folder that holds it, or a zip or tar archive.")
    workspace.private.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="unpacked-", dir=workspace.private) as unpacked:
        if folder.is_file():
            unpack(folder, Path(unpacked))
        with named_as(Path(unpacked), folder):
            summary = workspace.import_data(env, Path(unpacked) if folder.is_file() else folder)
    print(f"Imported {summary}.")
    if gone := [path for path in earlier if not path.exists()]:
        print(f"This replaces the earlier import, which also had {listed(gone, imported)}.")
    if held_to_sample:
        print(f"To use them, take `data: sample` out of envs.{name} in params.yaml.")
    else:
        print(f"{env} now uses the official data in this workspace.")
    workspace.write_samples(replace=False)
    record_raw_data(workspace)


def fetch_data(
    env: EnvName,
    mirror: Annotated[str | None, typer.Option(metavar="URL", help="Take the files from URL/NAME.")] = None,
    checksums: Annotated[
        list[str], typer.Option("--sha256", metavar="NAME=HASH", help="Refuse any other content.")
    ] = [],
) -> None:
    if env == "scienceworld":
        print("There is nothing to fetch: ScienceWorld's tasks come with its simulator.")
        return
    data = importable(env)[1].data
    folder = Workspace.find().private / "downloads" / data
    files = download(data, folder, mirror, dict(checksum.partition("=")[::2] for checksum in checksums))
    try:
        for file in files:
            print(f"{file.name}={pooch.file_hash(file)}")
        if len(checksums) < len(files):
            print("Those are SHA-256 hashes. A file that had no --sha256 was not compared with a known one.")
        import_data(env, files[0] if is_archive(files[0]) else folder)
    finally:
        # Whether they were imported or found to be damaged, they must not be taken for a finished download.
        shutil.rmtree(folder)


def write_samples(
    missing: Annotated[bool, typer.Option("--missing", help="Write only what is not there yet.")] = False,
) -> None:
    workspace = Workspace.find()
    workspace.write_samples(replace=not missing)
    if not missing:
        record_raw_data(workspace)
    print(f"The sample data is in {workspace.raw_data / 'sample'}.")
