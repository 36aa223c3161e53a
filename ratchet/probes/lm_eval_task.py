"""A probe that runs a task of EleutherAI's lm-evaluation-harness."""

from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from ratchet.common.errors import RatchetError
from ratchet.probes.base import ProbeContext, ProbeSettings
from ratchet.probes.readings import ProbeReading


class LmEvalProbeSettings(ProbeSettings):
    measure = "accuracy"

    kind: Literal["lm_eval"] = "lm_eval"
    task: str = Field(min_length=1)
    """Name of the lm-evaluation-harness task or group to run, such as `arc_easy`."""
    folder: Path | None = None
    """A folder that holds your own lm-eval task files and their data."""
    metric: str | None = None
    """The task's metric to report, by default its first. It must score each document from 0 (worst) to 1 (best)."""
    limit: PositiveInt | None = None
    """Number of documents to measure in each task. With null, all are measured."""
    shots: NonNegativeInt | None = None
    """Number of few-shot examples before each document. By default the task's own number is used."""

    @property
    def title(self) -> str:
        return self.name or self.task

    def check(self) -> None:
        if not find_spec("lm_eval"):
            raise RatchetError(
                f"The probe {self.title} needs lm-eval. Install it with: pip install 'ratchet-rl[lm-eval]'"
            )
        if self.folder and not self.folder.is_dir():
            raise RatchetError(f"The probe {self.title} needs the folder that holds its task file, not {self.folder}.")
        if self.folder and (self.folder / "params.yaml").exists():
            raise RatchetError(
                f"The probe {self.title} needs a folder of its own, since any change in it makes it another probe. "
                f"{self.folder} is a workspace."
            )

    def take(self, context: ProbeContext) -> ProbeReading:
        documents = context.model.lm_eval(self.task, self.folder, self.limit, self.shots)
        kept = context.unprotected(self.title, documents, lambda document: document.text)
        items = {document.id: (self._score(document.scores), 1) for document in kept}
        return ProbeReading(measure="accuracy", items=items, left_out=len(documents) - len(kept))

    def _score(self, scores: dict[str, float]) -> float:
        if (metric := self.metric or next(iter(scores), None)) in scores:
            return scores[str(metric)]
        raise RatchetError(
            f"The task {self.task} has no metric {f'{metric!r} ' if metric else ''}that scores each document from 0 to "
            f"1. It has: {', '.join(scores) or 'none'}. For perplexity, use a probe of the kind text."
        )
