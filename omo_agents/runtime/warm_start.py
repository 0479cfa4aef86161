"""Lets the learners start from an earlier equilibrium, run or point."""

from copy import copy

import numpy as np
from numpy.typing import ArrayLike

from omo_agents._support.arrays import Floats, as_vector
from omo_agents._support.errors import InputError
from omo_agents.equilibrium.result import Equilibrium
from omo_agents.games.aggregative import AggregativeGame
from omo_agents.games.base import Game, Players
from omo_agents.runtime.run import Run

type Start = Equilibrium | Run | ArrayLike


def apply_start(game: Game, start: Start) -> tuple[Game, Floats]:
    """Return a copy of `game` whose sets start at `start`, and the point that identifies `start`.

    Raises:
        InputError: `start` is not a feasible point of `game`.
    """
    x = start.x if isinstance(start, Equilibrium | Run) else start
    if isinstance(game, AggregativeGame):
        from omo_agents.roads.warm_start import build_started_set

        if isinstance(start, Run):
            earlier: tuple[object, Floats | None] = start.get_last_play()
        elif isinstance(start, Equilibrium):
            earlier = start.problem, None
        else:
            raise InputError(
                f"start must be an equilibrium or a run on a road network, got {start!r:.60}"
            )
        space = build_started_set(game, start.x, *earlier)
    else:
        space = game.space.with_start(as_vector("start", x, game.space.dimension))
    started_game = copy(game)
    started_game.players, started_game.space = Players(game.names, space), space
    return started_game, np.array(x, np.float64)
