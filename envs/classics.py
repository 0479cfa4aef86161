"""The builders of the classic games."""

from omo_agents.models.classics import (
    KellyAuction,
    corrected_counterexample,
    dafermos_traffic,
    five_firm_cournot,
    fukushima,
    fukushima_cut,
    harker_pang,
    kelly_auction,
    linear_cournot,
    murty,
    paper_counterexample,
    quantum_pennies,
    river_basin,
    rotation,
)
from omo_agents.models.matrix_games import matching_pennies, pennies_ring, rock_paper_scissors

__all__ = [
    "KellyAuction",
    "corrected_counterexample",
    "dafermos_traffic",
    "five_firm_cournot",
    "fukushima",
    "fukushima_cut",
    "harker_pang",
    "kelly_auction",
    "linear_cournot",
    "matching_pennies",
    "murty",
    "paper_counterexample",
    "pennies_ring",
    "quantum_pennies",
    "river_basin",
    "rock_paper_scissors",
    "rotation",
]
