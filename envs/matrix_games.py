"""The builders of `omo_agents.models.matrix_games`."""

from omo_agents.models.matrix_games import (
    matching_pennies,
    matrix_game,
    pennies_ring,
    polymatrix,
    rock_paper_scissors,
)

__all__ = ["matching_pennies", "matrix_game", "pennies_ring", "polymatrix", "rock_paper_scissors"]
