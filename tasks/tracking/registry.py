"""MLflow's model registry: a version for each stage's agent, and the alias `champion`."""

import json
import shutil
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from mlflow.utils.file_utils import local_file_uri_to_path
from mlflow.utils.uri import get_uri_scheme
from pydantic import BaseModel

from ratchet.common.errors import OutageError, RatchetError
from ratchet.config.workspace import Workspace
from ratchet.results.promotion import Verdict
from ratchet.results.routes import ROUTES_FILE, STAGE_MODELS
from ratchet.results.run_folder import AGENT_FILE, MODEL, SLIPPED_MODEL
from ratchet.skills.bank import BANK_FILE
from ratchet.storage.files import content_digest, write_json
from ratchet.storage.store import fingerprint
from ratchet.storage.weights import changed_weights, mend_weights, require_unchanged, share_result
from ratchet.tasks.tracking.model_files import write_model_files
from ratchet.tasks.tracking.tracker import reaching_mlflow

_MOST_NAMED = 10
CHAMPION = "champion"
SUCCESS_TAG = "validation_success"
WAS_CHAMPION_TAG = "was_champion"
WITHDRAWN_TAG = "withdrawn"
_CONTENT_TAG = "ratchet.content"
_MOVE_TAG = "ratchet.move"


def _content(folder: Path) -> str:
    routed = [part for part in (ROUTES_FILE, STAGE_MODELS) if (folder / part).exists()]
    return fingerprint([content_digest(folder / part) for part in (MODEL, BANK_FILE, *routed)])[:32]


def _local_folder(address: str) -> Path | None:
    """Give the folder behind an address of artifacts, if MLflow would only copy files to and from it."""
    return Path(local_file_uri_to_path(address)) if get_uri_scheme(address) in ("", "file") else None


def recorded_success(version: ModelVersion) -> dict[str, float]:
    """Give the version's success in each environment, from when it was set against the champion."""
    return dict(json.loads(version.tags.get(SUCCESS_TAG, "{}")))


def was_champion(version: ModelVersion) -> bool:
    """`promoted` holds only the latest verdict, so another tag is written before that verdict can be replaced."""
    return bool(version.tags.get(WAS_CHAMPION_TAG, version.tags.get("promoted")) == "true")


class Registry:
    def __init__(self, client: MlflowClient, workspace: Workspace, name: str) -> None:
        self._client, self._workspace, self.name = client, workspace, name
        self._lock = FileLock(workspace.private / "registry.lock")

    def versions(self, condition: str = "") -> list[ModelVersion]:
        found = self._client.search_model_versions(f"name = '{self.name}'{condition}")
        return sorted(found, key=lambda version: int(version.version))

    def champion(self) -> ModelVersion | None:
        return self.aliased(CHAMPION)

    def aliased(self, alias: str) -> ModelVersion | None:
        if not self._client.search_registered_models(f"name = '{self.name}'"):
            return None
        number = self._client.get_registered_model(self.name).aliases.get(alias)
        return self._client.get_model_version(self.name, number) if number else None

    def find(self, number_or_alias: str) -> ModelVersion:
        """Give the version with a number, or with an alias that is written as @champion."""
        numbered = {str(version.version): version for version in self.versions()}
        is_alias = number_or_alias.startswith("@")
        if version := self.aliased(number_or_alias[1:]) if is_alias else numbered.get(number_or_alias):
            return version
        listed = [*numbered, *(["and one is @champion"] if numbered and self.champion() else [])]
        known = f"Its versions are {', '.join(listed)}." if listed else f"No model has that name.{self.other_models()}"
        raise RatchetError(f"The registry has no models:/{self.name}{'/' * (not is_alias)}{number_or_alias}. {known}")

    def other_models(self) -> str:
        """Return a sentence that names other models, if there are any, since most profiles have a name of their own."""
        found = self._client.search_registered_models(max_results=_MOST_NAMED)
        others = ", ".join(model.name for model in found if model.name != self.name)
        return f" Models were registered under another registry.name: {others}." if others else ""

    def register(self, run_id: str, result: Path, record: BaseModel, tags: dict[str, str]) -> ModelVersion:
        """The same weights with the same bank stay one version, however many runs reach them."""
        require_unchanged(result)
        content = _content(result)
        # A stage that is given more steps keeps its run, and must not write over its earlier version.
        place = f"agent-{content[:12]}"
        with self._lock:
            if known := self.versions(f" and tags.`{_CONTENT_TAG}` = '{content}'"):
                # A stage whose weights were written to has been trained again, and the version shared those weights.
                if files := _local_folder(str(known[0].source)):
                    mend_weights(files, self._workspace.weight_folders)
                return self._client.get_model_version(self.name, known[0].version)
            source = f"{self._client.get_run(run_id).info.artifact_uri}/{place}"
            if files := _local_folder(source):
                share_result(result, files, self._workspace.weight_folders, [SLIPPED_MODEL])
            else:
                self._upload(result, run_id, place)
            with tempfile.TemporaryDirectory() as scratch:
                write_json(Path(scratch, AGENT_FILE), record)
                write_model_files(Path(scratch))
                self._client.log_artifacts(run_id, scratch, place)
            try:
                self._client.create_registered_model(self.name)
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":
                    raise
            return self._client.create_model_version(self.name, source, run_id, {**tags, _CONTENT_TAG: content})

    def _upload(self, result: Path, run_id: str, place: str) -> None:
        for part in (part for part in result.iterdir() if part.name != SLIPPED_MODEL):
            if part.is_dir():
                self._client.log_artifacts(run_id, str(part), f"{place}/{part.name}")
            else:
                self._client.log_artifact(run_id, str(part), place)

    def download(self, version: ModelVersion) -> Path:
        content, run_id = version.tags.get(_CONTENT_TAG), version.run_id
        title = f"Version {version.version} of {self.name}"
        if not (content and run_id):
            raise RatchetError(f"{title} was not registered by Ratchet.")

        place = str(version.source).rpartition("/")[2]

        def require_intact(files: Path) -> None:
            if changed_weights(files) or _content(files) != content:
                raise RatchetError(f"{title} is damaged: its files are not those that were registered.")

        def fill(folder: Path) -> None:
            if (files := _local_folder(str(version.source))) and files.is_dir():
                require_intact(files)
                share_result(files, folder, [files])
                return
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                try:
                    fetched = Path(self._client.download_artifacts(run_id, place, scratch))
                except MlflowException as error:
                    # A failed download does not say whether the files are gone or only out of reach.
                    with reaching_mlflow():
                        kind = OutageError if self._client.list_artifacts(run_id, place) else RatchetError
                    raise kind(f"{title} cannot be downloaded: {error.message}") from error
                require_intact(fetched)
                for part in list(fetched.iterdir()):
                    shutil.move(part, folder)

        store, key = self._workspace.store, f"agent-{fingerprint([run_id, content])[:24]}"
        store.discard_if_changed(key)
        return store.get(key, fill)

    def tag(self, version: ModelVersion, tags: dict[str, str]) -> None:
        for key, value in tags.items():
            self._client.set_model_version_tag(self.name, version.version, key, value)

    def decide(self, version: ModelVersion, verdict: Verdict, rival: ModelVersion | None) -> bool:
        """Record the verdict. Return False and record nothing if the champion is no longer the verdict's rival."""
        with self._lock:
            if getattr(self.champion(), "version", None) != getattr(rival, "version", None):
                return False
            self._client.update_model_version(self.name, version.version, verdict.reason)
            self.tag(version, {"promoted": str(verdict.promoted).lower()})
            if verdict.promoted:
                self._client.set_registered_model_alias(self.name, CHAMPION, version.version)
            return True

    def use(self, version: ModelVersion, who: str, reason: str = "") -> str:
        """Give the alias to a version, withdraw the champions that came after it, and return the record of that."""
        # A version whose files are gone or damaged must not become the one that is served.
        self.download(version)
        with self._lock:
            now, before, number = datetime.now(UTC), self.champion(), int(version.version)
            former = [one for one in self.versions() if was_champion(one) or (before and before.version == one.version)]
            in_place = f" in place of version {before.version}" if before and int(before.version) != number else ""
            record = f"{now:%Y-%m-%d %H:%M} UTC: {who} made version {number} the champion{in_place}. {reason}".strip()
            # The alias moves last, so that the same command completes a rollback that was cut short.
            for one in former:
                is_withdrawn = int(one.version) > number
                self.tag(one, {WAS_CHAMPION_TAG: str(not is_withdrawn).lower()})
                self.tag(one, {WITHDRAWN_TAG: record} if is_withdrawn else {})
            self.tag(version, {WAS_CHAMPION_TAG: "true"})
            if WITHDRAWN_TAG in version.tags:
                self._client.delete_model_version_tag(self.name, version.version, WITHDRAWN_TAG)
            self._client.set_registered_model_tag(self.name, f"{_MOVE_TAG}.{now:%Y%m%d%H%M%S%f}", record)
            self._client.set_registered_model_alias(self.name, CHAMPION, version.version)
            return record

    def moves(self) -> list[str]:
        """Give the record of each time that someone chose the champion, oldest first."""
        models = self._client.search_registered_models(f"name = '{self.name}'")
        return [record for model in models for key, record in sorted(model.tags.items()) if key.startswith(_MOVE_TAG)]
