"""Chart specifications: the data of each chart, independent of its rendering."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from omo_agents._support.arrays import Floats

#: Distinguishable under any colour vision deficiency, on light and dark backgrounds.
COLORS = ("#2b7bba", "#e08214", "#1b9e77", "#cc5a9b", "#8a6fd1", "#56b4e9", "#a6761d", "#d6403a")
GRAY = "#8a919c"


@dataclass(frozen=True)
class Curve:
    """The value `y` in each of `rounds`. `band` has a low and a high edge. NaN is not drawn."""

    label: str
    color: str
    rounds: Floats
    y: Floats
    band: tuple[Floats, Floats] | None = None
    is_dashed: bool = False


@dataclass(frozen=True)
class LineChart:
    """Curves over the rounds. With `is_log`, both axes are logarithmic."""

    title: str
    caption: str
    curves: Sequence[Curve]
    is_log: bool


@dataclass(frozen=True)
class BarChart:
    """Horizontal bars. `footnote` says which values were selected, if not all."""

    title: str
    caption: str
    labels: Sequence[str]
    values: Floats
    footnote: str

    @property
    def extents(self) -> Floats:
        """Each bar's left end and width, as fractions of the chart's width."""
        values = np.nan_to_num(self.values)
        low = values.min(initial=0)
        value_range = values.max(initial=0) - low or 1.0
        return np.asarray(np.column_stack([values.clip(max=0) - low, abs(values)]) / value_range)


@dataclass(frozen=True)
class LinkLayer:
    """Links of one style. `vertices` has an (x, y) row per point, and a NaN row after each link."""

    color: str
    width: float  # as a fraction of the map's longer side
    vertices: Floats


@dataclass(frozen=True)
class RoadMap:
    """Layers in drawing order, from (0, 0) in the south-west to `size`, whose longer side is 1."""

    title: str
    caption: str
    layers: Sequence[LinkLayer]
    size: tuple[float, float]
    legend_title: str
    legend: dict[str, str]  # the colour of each label
    node_labels: Sequence[tuple[str, float, float]]  # text, x and y; only on a small network


type Chart = LineChart | BarChart | RoadMap
