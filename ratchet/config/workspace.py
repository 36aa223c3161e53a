"""A folder with a params.yaml, and the data, results and runs that belong to it."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Self

from filelock import FileLock

from ratchet.common.errors import RatchetError, suggestion
from ratchet.config.loading import PARAMS_FILE
from ratchet.config.secret_settings import with_credentials
from ratchet.envs.base import Environment, EnvSettings
from ratchet.envs.data import DataFolder
from ratchet.envs.registry import BENCHMARKS, Benchmark, environment_class, import_functions
from ratchet.envs.source_files import named_as
from ratchet.skills.agent_skills import slug
from ratchet.skills.formats import read_bank
from ratchet.storage.files import replacing_folder, write_json
from ratchet.storage.store import Store, fingerprint
from ratchet.storage.versions import VERSIONS, refuse_newer

IMPORT_MARKER = "imported.json"
"""Marks imported data. Its version covers the folder's layout and the files added, such as WebShop's prices."""


@dataclass(frozen=True)
class Workspace:
    root: Path

    def __post_init__(self) -> None:
        # So that `env: my_module:MyEnv` finds a file beside params.yaml. Last, so that it shadows nothing.
        if str(self.root) not in sys.path:
            sys.path.append(str(self.root))

    @classmethod
    def around(cls, folder: Path) -> Self | None:
        folder = folder.resolve()
        return next((cls(root) for root in (folder, *folder.parents) if (root / PARAMS_FILE).is_file()), None)

    @classmethod
    @contextmanager
    def here_or_temporary(cls) -> Iterator[Self]:
        """Yield the workspace around the current folder, or else a temporary one, which has only sample data."""
        if workspace := cls.around(Path()):
            yield workspace
        else:
            with tempfile.TemporaryDirectory(prefix="ratchet-") as folder:
                yield cls(Path(folder))

    @classmethod
    def find(cls, folder: Path = Path()) -> Self:
        if workspace := cls.around(folder):
            return workspace
        raise RatchetError(f"There is no {PARAMS_FILE} in {folder.resolve()} or above it. `ratchet init` makes one.")

    @property
    def private(self) -> Path:
        """Caches, resume state and the embedded services' databases."""
        return self.root / ".ratchet"

    @property
    def store(self) -> Store:
        return Store(self.private / "store")

    @property
    def resume(self) -> Path:
        """The folder that holds the checkpoints of each unfinished stage, under the stage's key."""
        return self.private / "resume"

    @property
    def weight_folders(self) -> list[Path]:
        """The folders whose results share their weights by links."""
        return [self.store.root, self.root / "runs"]

    @property
    def raw_data(self) -> Path:
        return self.root / "data" / "raw"

    def data(self, name: str, settings: EnvSettings) -> DataFolder:
        """The data that an environment is set to use. A sample may not have been written yet."""
        benchmark = BENCHMARKS.get(used := settings.use or name)
        if benchmark is None:
            return DataFolder(self.raw_data / "custom" / used.rpartition(":")[2], "custom", self.store)
        official = self.raw_data / "official" / benchmark.data
        if settings.data == "sample" and not benchmark.sample:
            raise RatchetError(f"envs.{name}.data is `sample`, and {used} has no sample data.")
        if benchmark.sample and (settings.data == "sample" or (settings.data == "auto" and not official.is_dir())):
            return DataFolder(self.raw_data / "sample" / used, "sample", self.store)
        if benchmark.importer and not official.is_dir():
            raise RatchetError(
                f"The official {used} data is not in {official}. Run `ratchet data import {benchmark.data} DIR`."
            )
        refuse_newer([official / IMPORT_MARKER])
        return DataFolder(official, "official", self.store)

    def open_environment(self, name: str, settings: EnvSettings) -> Environment:
        data = self.data(name, settings)
        if data.origin == "sample" and not data.path.is_dir():
            self.write_samples(replace=False)
        import_functions(name, settings)
        return environment_class(name, settings.use)(with_credentials(settings, f"envs.{name}"), data)

    def write_samples(self, replace: bool) -> None:
        writers = {name: f"ratchet.envs.{one.sample}" for name, one in BENCHMARKS.items() if one.sample}
        with FileLock(self.private / "data.lock"):
            for name, writer in (writers | {"skills": "ratchet.skills.seeding:write_seed_banks"}).items():
                destination = self.raw_data / "sample" / name
                if replace or not destination.is_dir():
                    with replacing_folder(destination) as folder:
                        resolve_name(writer)(folder)

    def imported_bank(self, env: str) -> Path:
        """Where `ratchet skills import` keeps an environment's bank."""
        plain = self.raw_data / "skills" / f"{slug(env)}.json"
        # Names such as `a_b` and `a-b` have one slug, and the file belongs to the one that was imported first.
        own = plain.with_stem(f"{plain.stem}-{fingerprint(env)[:8]}")
        return own if own.is_file() or (plain.is_file() and _is_for_others(plain, env)) else plain

    def seed_bank(self, env: str) -> Path | None:
        """The imported bank, or else Ratchet's own, if the environment has one."""
        seeds = self.raw_data / "sample" / "skills"
        if not seeds.is_dir():
            self.write_samples(replace=False)
        return next(filter(Path.is_file, (self.imported_bank(env), seeds / f"{slug(env)}.json")), None)

    def import_data(self, name: str, source: Path) -> str:
        """Import a benchmark's official data, and return a summary. If it fails, the earlier data stays."""
        _, benchmark = importable(name)
        if not source.exists():
            raise RatchetError(f"{source} does not exist.")
        destination = self.raw_data / "official" / benchmark.data
        refuse_newer([destination / IMPORT_MARKER])
        with FileLock(self.private / "data.lock"), replacing_folder(destination) as folder:
            # First, since what the importer derives is kept under the digest of the whole folder.
            write_json(folder / IMPORT_MARKER, {"version": VERSIONS[IMPORT_MARKER]})
            for earlier in filter(Path.exists, (destination / name for name in benchmark.separable)):
                shutil.copy(earlier, folder)
            importer = resolve_name(f"ratchet.envs.{benchmark.importer}")
            with named_as(folder, source):
                return str(importer(source, DataFolder(folder, "official", self.store)))


def importable(name: str) -> tuple[str, Benchmark]:
    """An environment that takes imported data, by its own name or by its data folder's."""
    for env, benchmark in BENCHMARKS.items():
        if benchmark.importer and name in (env, benchmark.data):
            return env, benchmark
    known = dict.fromkeys(benchmark.data for benchmark in BENCHMARKS.values() if benchmark.importer)
    raise RatchetError(f"{name!r} has no data to import.{suggestion(name, known)} These have: {', '.join(known)}.")


def _is_for_others(bank_file: Path, env: str) -> bool:
    """A file that cannot be read counts as the environment's own, so that it is reported or can be replaced."""
    try:
        bank = read_bank(bank_file, env)
    except RatchetError:
        return False
    return bool(bank.skills) and not bank.of(env)
