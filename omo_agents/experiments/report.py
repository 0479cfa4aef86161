"""The report of any result, from Python."""

from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from omo_agents._support.errors import InputError
from omo_agents.equilibrium.monotonicity.check import CheckResult
from omo_agents.equilibrium.result import Equilibrium
from omo_agents.equilibrium.sensitivity.tolls import TollDesign
from omo_agents.experiments.sweep import Sweep
from omo_agents.reporting.contents import (
    build_check_contents,
    build_design_tables,
    build_equilibrium_tables,
)
from omo_agents.reporting.formatting import Summary, Tables
from omo_agents.reporting.page import render_fragment, write_page
from omo_agents.runtime.batch.result import Batch
from omo_agents.runtime.run import Run

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class Report:
    """A result's summary and tables. A notebook shows it as a page.

    Attributes:
        summary: The headline metrics.
        tables: The pandas tables, by name.
    """

    summary: Summary
    tables: Tables = field(repr=False)

    def plot(self) -> Figure:
        """Return the page's charts as one Matplotlib figure."""
        from omo_agents.reporting.plots import plot_report

        return plot_report(self.summary, self.tables)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the page as one self-contained HTML file at `path`.

        Raises:
            InputError: The file cannot be written.
        """
        write_page(Path(path), self.summary, self.tables, has_files=False)

    def _repr_html_(self) -> str:
        return render_fragment(self.summary, self.tables)


def report(result: Run | Batch | Equilibrium | CheckResult | TollDesign | Sweep) -> Report:
    """Build the report of a result.

    Args:
        result: What `play`, `solve`, `check` or `sweep` returned.

    Returns:
        The summary and tables, which can be plotted or saved as a page.

    Raises:
        InputError: `result` is of another type.

    >>> import omo_agents as omo
    >>> list(report(omo.solve(omo.load("braess"))).tables)
    ['links', 'od', 'routes', 'nodes']
    """
    match result:
        case Run() | Batch():
            return Report(result.summary(), result.tables())
        case Sweep():
            return Report(result.summary, result.tables)
        case TollDesign():
            return Report(result.summary(), build_design_tables(result))
        case CheckResult():
            return Report(*build_check_contents(result))
        case Equilibrium():
            return Report(result.summary(), build_equilibrium_tables(result))
        case _:
            raise InputError(
                f"report takes what play, solve, check or sweep returned; got {result!r:.60}"
            )
