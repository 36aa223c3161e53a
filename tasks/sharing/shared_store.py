"""Moves results and checkpoints through S3, between workers that share no disk.

A folder's files lie under their SHA-256, and a manifest that lists them is written last. So a folder either is
there whole or is not there, and two workers that upload at once cannot mix their files.
"""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Self
from urllib.parse import urlsplit

import boto3
from boto3.exceptions import Boto3Error
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from pooch import file_hash

from ratchet.common.errors import OutageError, RatchetError
from ratchet.storage.files import check_version, replacing_file
from ratchet.storage.versions import VERSIONS

VARIABLE = "RATCHET_STORE_URL"
FORMAT_VERSION = VERSIONS["shared store"]
_MANIFEST = "manifest.json"


class DamagedError(Exception):
    """An object is missing, or is not what its manifest says."""


class SharedStore:
    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        if parts.scheme != "s3" or not parts.netloc:
            raise RatchetError(f"{VARIABLE} must look like s3://bucket/prefix.")
        self._url, self._bucket, self._prefix = url, parts.netloc, PurePosixPath(parts.path.strip("/"))
        with self._as_outage():
            self._s3 = boto3.client("s3", config=Config(connect_timeout=10, retries={"mode": "standard"}))
            self._s3.head_bucket(Bucket=self._bucket)

    @classmethod
    def named(cls) -> Self | None:
        return cls(url) if (url := os.environ.get(VARIABLE)) else None

    def has(self, name: str) -> bool:
        return bool(self.listing(name))

    def listing(self, name: str) -> list[str]:
        """List the files that were uploaded under a name, or none if the upload is unfinished or damaged."""
        try:
            return list(self._manifest(name) or ())
        except DamagedError:
            return []

    def upload(self, name: str, files: Mapping[str, Path], replace: bool = False) -> None:
        """Upload files under a name. With `replace`, what an earlier upload left under that name is then deleted."""
        hashes = {relative: str(file_hash(path)) for relative, path in files.items()}
        with self._as_outage():
            for relative, digest in hashes.items():
                self._s3.upload_file(str(files[relative]), self._bucket, self._key(name, digest))
            manifest = json.dumps({"version": FORMAT_VERSION, "files": hashes}).encode()
            self._s3.put_object(Bucket=self._bucket, Key=self._key(name, _MANIFEST), Body=manifest)
        if replace:
            self._delete_all_but(name, {_MANIFEST, *hashes.values()})

    def download(self, name: str, folder: Path) -> bool:
        """Download an upload's files, each checked against its hash. Return False if no upload has finished."""
        hashes = self._manifest(name)
        for relative, digest in (hashes or {}).items():
            if not (folder / relative).resolve().is_relative_to(folder.resolve()):
                raise DamagedError(f"{self._url}/{name} lists a file outside its folder")
            with replacing_file(folder / relative) as unfinished, self._as_outage():
                try:
                    self._s3.download_file(self._bucket, self._key(name, digest), str(unfinished))
                except ClientError as error:
                    if error.response["Error"]["Code"] != "404":
                        raise
                    raise DamagedError(f"{self._url}/{name} has lost {relative}") from error
                if file_hash(unfinished) != digest:
                    unfinished.unlink()
                    raise DamagedError(f"{relative} in {self._url}/{name} fails its checksum")
        return hashes is not None

    def delete(self, name: str) -> None:
        with self._as_outage():
            self._s3.delete_object(Bucket=self._bucket, Key=self._key(name, _MANIFEST))
        self._delete_all_but(name, set())

    def _delete_all_but(self, name: str, kept: set[str]) -> None:
        with self._as_outage():
            listing = self._s3.get_paginator("list_objects_v2")
            pages = listing.paginate(Bucket=self._bucket, Prefix=f"{self._prefix / name}/")
            for key in (found["Key"] for page in pages for found in page.get("Contents", ())):
                if key.rpartition("/")[2] not in kept:
                    self._s3.delete_object(Bucket=self._bucket, Key=key)

    def _manifest(self, name: str) -> dict[str, str] | None:
        with self._as_outage():
            try:
                body = self._s3.get_object(Bucket=self._bucket, Key=self._key(name, _MANIFEST))["Body"].read()
            except self._s3.exceptions.NoSuchKey:
                return None
        try:
            manifest = json.loads(body)
        except ValueError as error:
            raise DamagedError(f"{self._url}/{name} has an unreadable manifest") from error
        check_version(manifest, FORMAT_VERSION, Path(self._bucket, self._key(name, _MANIFEST)))
        if not isinstance(manifest.get("files"), dict):
            raise DamagedError(f"{self._url}/{name} has a manifest that lists no files")
        return dict(manifest["files"])

    def _key(self, name: str, part: str) -> str:
        return str(self._prefix / name / part)

    @contextmanager
    def _as_outage(self) -> Iterator[None]:
        try:
            yield
        except (Boto3Error, BotoCoreError, ClientError, ValueError) as error:
            raise OutageError(f"The store {self._url} (see {VARIABLE}) cannot be used: {error}") from error
