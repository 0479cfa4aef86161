"""Builds the data frames that describe a point of a game."""

from typing import TYPE_CHECKING, Any

import numpy as np

from omo_agents._support.arrays import Floats

if TYPE_CHECKING:
    from pandas import DataFrame

    from omo_agents.games.base import Game


def select_table_game(game: Game, mean_game: Game, x: Floats) -> Game:
    """Return `game`, which has model-specific tables, if F agrees with `mean_game` at `x`."""
    scale = np.abs(mean_game(x)).max() + np.abs(mean_game(x / 2)).max()
    return game if np.allclose(game(x), mean_game(x), rtol=0, atol=1e-9 * scale) else mean_game


def build_dataframe(columns: dict[str, Any]) -> DataFrame:
    from pandas import DataFrame

    return DataFrame(columns)
