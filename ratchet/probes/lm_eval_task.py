"""A task of EleutherAI's lm-evaluation-harness."""

from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from ratchet.common.errors import RatchetError
from ratchet.probes.base import Examination, ProbeSettings
from ratchet.probes.readings import ProbeReading


class LmEvalProbeSettings(ProbeSettings):
    measure = "accuracy"

    kind: Literal["lm_eval"] = "lm_eval"
    task: str = Field(min_length=1)
    """The name of a task or a group, such as `arc_easy`."""
    folder: Path | None = None
    """A folder with task files of your own, and with their data."""
    metric: str | None = None
    """A metric that scores each document from 0 to 1, where higher is better. By default, the task's first."""
    limit: PositiveInt | None = None
    """Measure on this many documents of each task, or on all."""
    shots: NonNegativeInt | None = None
    """How many worked examples come before each document. By default, as the task says."""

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

    def take(self, examination: Examination) -> ProbeReading:
        documents = examination.model.lm_eval(self.task, self.folder, self.limit, self.shots)
        kept = examination.unprotected(self.title, documents, lambda document: document.text)
        items = {document.id: (self._score(document.scores), 1) for document in kept}
        return ProbeReading(measure="accuracy", items=items, left_out=len(documents) - len(kept))

    def _score(self, scores: dict[str, float]) -> float:
        if (metric := self.metric or next(iter(scores), None)) in scores:
            return scores[str(metric)]
        raise RatchetError(
            f"The task {self.task} has no metric {f'{metric!r} ' if metric else ''}that scores each document from 0 to "
            f"1. It has: {', '.join(scores) or 'none'}. For perplexity, use a probe of the kind text."
        )
