"""The result of `solve`."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from omo_agents._support.arrays import Floats

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, eq=False)
class Equilibrium:
    """An equilibrium with its measured error. Road networks give a `NetworkEquilibrium`.

    Attributes:
        x: The players' strategies, concatenated. On roads, the link flows.
        residual: The error at `x`, measured outside the solver: ‖x − P(x − F(x))‖∞, or on roads
            the relative gap.
        method: The method that produced `x`.
        problem: The game or network that was solved.
        reached: False only for the `best` result of an `AccuracyError`.
    """

    x: Floats
    residual: float
    method: str
    problem: Any = field(repr=False)
    reached: bool = field(repr=False)

    def tables(self) -> dict[str, DataFrame]:
        """Return the equilibrium in the model's own terms, as pandas tables by name."""
        tables: dict[str, DataFrame] = self.problem.tables(self.x)
        return tables

    def summary(self) -> dict[str, Any]:
        """Return the entries that `omo solve --json` prints, except `seconds`."""
        return {
            "kind": "solve",
            "scenario": self.problem.name,
            "method": self.method,
            **self._compute_metrics(),
            "reached": self.reached,
            "notes": list(self.problem.notes),
        }

    def _compute_metrics(self) -> dict[str, Any]:
        return {"residual": self.residual}
