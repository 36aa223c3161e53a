"""Finds the files in an inbox, which is a folder or an S3 prefix with a folder for each environment."""

import os
import shutil
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from ratchet.common.errors import OutageError, RatchetError
from ratchet.config.workspace import Workspace
from ratchet.storage.files import content_digest, replacing_file
from ratchet.storage.store import fingerprint

DEFAULT_INBOX = "inbox"
# Editors, browsers and copying programs write such files beside the real one.
_PASSING_PREFIXES, _PASSING_SUFFIXES = (".", "~$"), (".tmp", ".part", ".partial", ".crdownload", "~")


@dataclass(frozen=True)
class Arrival:
    folder: str
    """The inbox's folder that it lies in, which names an environment."""
    name: str
    """The file's path within the inbox."""
    mark: str
    """The hash of its folder and its bytes, so that a file is new when its content is."""
    copy: Path
    """A copy of it, which stays as it is while the original grows."""


def inbox_folder(workspace: Workspace, inbox: str) -> Path:
    """An S3 prefix is mirrored in the workspace."""
    if "://" not in inbox:
        folder = workspace.root / Path(inbox).expanduser()
        if not folder.is_dir() and (inbox != DEFAULT_INBOX or folder.exists()):
            raise RatchetError(f"The inbox {folder} is no folder.")
        return folder
    _mirror(inbox, folder := workspace.private / "inbox" / fingerprint(inbox)[:12])
    return folder


def new_arrivals(folder: Path, settled: Collection[str], scratch: Path) -> Iterator[Arrival]:
    """Give each file whose content is not among the `settled` marks."""
    seen = set(settled)
    for file in sorted(folder.rglob("*")):
        parts = (name := file.relative_to(folder)).parts
        if not file.is_file() or _is_passing(parts):
            continue
        own = parts[0] if len(parts) > 1 else ""
        if _mark(own, file) in seen:
            continue
        with replacing_file(copy := scratch / name) as unfinished:
            shutil.copyfile(file, unfinished)
        if (mark := _mark(own, copy)) not in seen:
            seen.add(mark)
            yield Arrival(own, name.as_posix(), mark, copy)


def _mark(folder: str, file: Path) -> str:
    # The ending counts, since it decides how the bytes are read.
    return fingerprint([folder, file.suffix.lower(), content_digest(file)])[:24]


def _is_passing(parts: tuple[str, ...]) -> bool:
    return any(part.startswith(_PASSING_PREFIXES) for part in parts) or parts[-1].endswith(_PASSING_SUFFIXES)


def _mirror(url: str, folder: Path) -> None:
    address = urlsplit(url)
    if address.scheme != "s3" or not address.netloc:
        raise RatchetError("An inbox must be a folder, or look like s3://bucket/prefix.")
    # Only now, since an inbox in a folder needs none of it.
    import boto3
    from boto3.exceptions import Boto3Error
    from botocore.exceptions import BotoCoreError, ClientError

    prefix, present = f"{address.path.strip('/')}/".lstrip("/"), set()
    try:
        s3 = boto3.client("s3")
        pages = s3.get_paginator("list_objects_v2").paginate(Bucket=address.netloc, Prefix=prefix)
        for found in (found for page in pages for found in page.get("Contents", ())):
            parts = tuple(found["Key"].removeprefix(prefix).split("/"))
            # That also passes over `..`, which would lead out of the mirror.
            if not all(parts) or _is_passing(parts):
                continue
            present.add(file := folder.joinpath(*parts))
            written = int(found["LastModified"].timestamp())
            if not file.is_file() or (file.stat().st_size, file.stat().st_mtime) != (found["Size"], written):
                with replacing_file(file) as unfinished:
                    s3.download_file(address.netloc, found["Key"], str(unfinished))
                    os.utime(unfinished, (written, written))
    except (Boto3Error, BotoCoreError, ClientError, ValueError) as error:
        raise OutageError(f"The inbox {url} cannot be read: {error}") from error
    for file in filter(Path.is_file, set(folder.rglob("*")) - present):
        file.unlink()
