"""The names under which format 2 stores attributes.

The keys of these tables are part of the file format, and the values are attribute names. To rename
an attribute, change the value alone. The keys of `Coordinator.get_state`, `get_state` of its parts
and `Game.to_arrays` are stored as they are.
"""

from omo_agents.regret.sums import RegretSums
from omo_agents.regret.tracker import Snapshot

#: Maps each record's tag to its dataclass, and to the attribute for each of its stored fields.
RECORDS: dict[str, tuple[type, dict[str, str]]] = {
    "regret_sums": (
        RegretSums,
        {
            "initial_point": "initial_point",
            "round_counts": "round_counts",
            "iterate_sums": "iterate_sums",
            "gradient_sum": "gradient_sum",
            "noise_sum": "noise_sum",
            "scalar_sums": "scalar_sums",
            "noise_dot_iterate_sum": "noise_dot_iterate_sum",
            "noise_dot_reference_sum": "noise_dot_reference_sum",
            "potential_sum": "potential_sum",
            "unpooled_game_sum": "unpooled_game_sum",
            "unpooled_sums": "unpooled_sums",
            "unpooled_games_converged": "unpooled_games_converged",
            "first_nonmonotone_round": "first_nonmonotone_round",
            "unpooled_reference": "unpooled_reference",
            "noise_product_sum": "noise_product_sum",
        },
    ),
    "snapshot": (
        Snapshot,
        {
            "sums": "sums",
            "point": "x",
            "error": "error",
            "pool_index": "pool_index",
            "game": "game",
            "bound_terms": "bound_terms",
        },
    ),
}

#: The attribute of a `State` for each stored field. Other attributes are stored as custom fields.
STATE_FIELDS = {
    "point": "x",
    "step_size": "rate",
    "scores": "scores",
    "wrapped_state": "inner",
    "age": "age",
    "alpha": "alpha",
    "anchor_weight": "anchor_weight",
    "average": "average",
    "base_rate": "base_rate",
    "baseline": "baseline",
    "change_count": "change_count",
    "change_norm": "change_norm",
    "cost_decrease_sum": "cost_decrease_sum",
    "cost_error_sum": "cost_error_sum",
    "cost_sum": "cost_sum",
    "costs": "costs",
    "cumulative_cost": "cumulative_cost",
    "damping": "damping",
    "direction": "direction",
    "earlier_step": "earlier_step",
    "fallback": "fallback",
    "filtered_costs": "filtered_costs",
    "fixed_cost_change": "fixed_cost_change",
    "flows": "flows",
    "gamma": "gamma",
    "gradient_buffer": "gradient_buffer",
    "gradient_error_sum": "gradient_error_sum",
    "heuristic": "heuristic",
    "initial_rate": "initial_rate",
    "inverse_temperature": "inverse_temperature",
    "last_step": "last_step",
    "leading_point": "leading_point",
    "long_run_average": "long_run_average",
    "max_overshoot": "max_overshoot",
    "max_squared_distance": "max_squared_distance",
    "measured_stability": "measured_stability",
    "min_cost": "min_cost",
    "multiplier": "multiplier",
    "noisy_round_count": "noisy_round_count",
    "optimism": "optimism",
    "output": "output",
    "peak_norm": "peak_norm",
    "predicted_gradient": "predicted_gradient",
    "previous_gradient": "previous_gradient",
    "previous_signal": "previous_signal",
    "quiet_round_count": "quiet_round_count",
    "radius": "radius",
    "probe_sums": "probe_sums",
    "regret_limit": "regret_limit",
    "regrets": "regrets",
    "restart_rate": "restart_rate",
    "squared_cost_sum": "squared_cost_sum",
    "squared_norm_sum": "squared_norm_sum",
    "stability_sum": "stability_sum",
    "step_costs": "step_costs",
    "step_norm": "step_norm",
    "total_flows": "total_flows",
    "uses_fallback": "uses_fallback",
    "weight": "weight",
}
