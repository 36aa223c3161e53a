"""The nodes that come before any model: each environment's demonstrations, and the checks of the data."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ratchet.config.loading import POCKET_METHOD
from ratchet.config.schema import Config
from ratchet.results.own_files import OWN_FILES
from ratchet.storage.files import content_digest, write_jsonl, write_text
from ratchet.storage.store import result_key
from ratchet.storage.tables import read_rows
from ratchet.tasks.checks.coverage import LEFT_OUT
from ratchet.tasks.checks.data_checks import FINDINGS, check_data
from ratchet.tasks.graph.node import DvcStage, Inputs, Node, SideJob
from ratchet.tasks.runtime.identities import EVALUATION_ONLY, env_identity
from ratchet.tasks.runtime.stage_skills import seed_banks
from ratchet.tasks.tracking.versioning import slug
from ratchet.training.demonstrations import collect
from ratchet.training.own_demonstrations import read_own

DEMONSTRATIONS = "demonstrations.jsonl"


@dataclass(frozen=True, eq=False)
class Demonstrate(Node):
    """Has the subject's expert play its training tasks, or reads the user's own demonstrations."""

    verb = "demonstrate"

    def key(self, inputs: Inputs) -> str:
        return result_key("demonstrations", env_identity(inputs.runtime, self.subject, EVALUATION_ONLY))

    def build(self, inputs: Inputs, folder: Path) -> None:
        runtime, env = inputs.runtime, inputs.runtime.env(self.subject)
        if env.settings.demonstrations:
            count = sum(1 for _ in read_rows(env.settings.demonstrations))
            with runtime.progress.activity(f"Reading demonstrations: {self.subject}", count) as activity:
                own = read_own(env, env.settings.demonstrations, activity.advance)
            kept = own.kept
            write_text(folder / LEFT_OUT, "".join(f"{line}\n" for line in own.report()))
        else:
            with runtime.progress.activity(f"Demonstrations: {self.subject}", 2 * len(env.tasks("train"))) as activity:
                kept = collect(env, activity.advance)
        write_jsonl(folder / DEMONSTRATIONS, kept)
        runtime.own_files.write(folder, [self.subject])

    def side_job(self, inputs: Inputs) -> SideJob | None:
        env = inputs.runtime.env(self.subject)
        episodes = 2 * len(env.tasks("train"))
        return None if env.settings.demonstrations else SideJob(self, self.subject, episodes, needs_model=False)

    def dvc_stage(self, config: Config) -> DvcStage:
        name, output = f"demonstrations-{slug(self.subject)}", Path("demonstrations", slug(self.subject))
        files = [DEMONSTRATIONS, OWN_FILES, *[LEFT_OUT] * bool(config.envs[self.subject].demonstrations)]
        return DvcStage(name, output, ["model.name", "envs"], [self.subject], files=files, needed_file=DEMONSTRATIONS)


def demonstration_files(inputs: Inputs, nodes: Iterable[Demonstrate]) -> dict[str, Path]:
    return {node.subject: inputs.folder(node) / DEMONSTRATIONS for node in nodes}


def digests(files: dict[str, Path]) -> dict[str, str]:
    return {env: content_digest(file) for env, file in files.items()}


@dataclass(frozen=True, eq=False)
class Check(Node):
    """Checks the task sets, the demonstrations and the seed banks with Great Expectations."""

    verb = "check"

    demonstrations: tuple[Demonstrate, ...]

    def key(self, inputs: Inputs) -> str:
        runtime, files = inputs.runtime, demonstration_files(inputs, self.demonstrations)
        envs = [env_identity(runtime, name, EVALUATION_ONLY) for name in runtime.config.used_envs]
        banks = seed_banks(runtime.workspace, runtime.config)
        return result_key("checks", [runtime.config.checks, envs, digests(files), digests(banks)])

    def build(self, inputs: Inputs, folder: Path) -> None:
        runtime, files = inputs.runtime, demonstration_files(inputs, self.demonstrations)
        check_data(runtime, files, seed_banks(runtime.workspace, runtime.config), folder)
        runtime.own_files.write(folder, runtime.config.used_envs)

    def dvc_stage(self, config: Config) -> DvcStage:
        keys = ["model.name", "envs", "checks", "method.skills", f"{POCKET_METHOD}.skills"]
        banks = [stage.method.bank for stage in config.stages]
        return DvcStage("check", Path("checks"), keys, config.used_envs, banks, needed_file=FINDINGS)
