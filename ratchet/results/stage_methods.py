"""The few settings by which runs are told apart: each stage's method, and TSRL's δ and annealing."""

from typing import Self

from pydantic import BaseModel

from ratchet.config.schema import StageSettings
from ratchet.methods.supervision.tsrl import TsrlSettings


class StageMethod(BaseModel):
    name: str
    """The kinds that are turned on, joined by + in the order of the axes, such as `grpo+tsrl+guard`."""
    delta: float | None = None
    """TSRL's trigger threshold δ, or None in a stage without TSRL."""
    anneal_steps: int | None = None
    """Number of steps over which TSRL's weight falls, or None if the stage has no TSRL or the weight stays fixed."""

    @classmethod
    def of(cls, stage: StageSettings) -> Self:
        name = "+".join(kind.kind for kind in stage.method.kinds if not kind.is_empty)
        if isinstance(tsrl := stage.method.supervision, TsrlSettings):
            return cls(name=name, delta=tsrl.delta, anneal_steps=tsrl.anneal_steps)
        return cls(name=name)

    def texts(self) -> dict[str, str]:
        """Give the three values for display, under the names of their tags in MLflow."""
        if self.delta is None:
            return {"method": self.name, "delta": "n/a", "anneal_steps": "n/a"}
        return {"method": self.name, "delta": f"{self.delta:g}", "anneal_steps": str(self.anneal_steps or "never")}
