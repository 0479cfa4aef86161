"""The migration of format 1 run directories, which release 0.1.0 wrote.

Each table maps a name in format 1 to its replacement. A name that is absent is unchanged.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from omo_agents.learners.accelerated import UnderGrad
from omo_agents.learners.base import Learner, Seat, State
from omo_agents.learners.descent import AdaptiveExpWeight, LazyMirrorDescent, MirrorDescent
from omo_agents.learners.estimators import Bandit, PayoffOnly
from omo_agents.learners.feedback import Delayed, FeedbackWrapper
from omo_agents.learners.optimistic import (
    AnchoredGradient,
    OptimisticDualAveraging,
    OptimisticMirrorDescent,
)
from omo_agents.learners.parameter_free import RegretMatchingPlus
from omo_agents.learners.road_safeguard import RoadSafeguard
from omo_agents.learners.safeguard import Safeguard
from omo_agents.learners.state import FieldKind
from omo_agents.learners.stepped import SteppedLearner
from omo_agents.runtime.storage.state_checks import list_stored_groups

if TYPE_CHECKING:
    from omo_agents.runtime.coordinator import Coordinator

TAGS = {
    "given": "game_index",
    "relative": "derived_game",
    "books": "regret_sums",
    "row": "snapshot",
}

#: The fields of each tag's content. A field that format 1 lacks takes its dataclass default.
FIELDS: dict[str, dict[str, str]] = {
    "regret_sums": {
        "first": "initial_point",
        "counts": "round_counts",
        "plays": "iterate_sums",
        "gradients": "gradient_sum",
        "shifts": "noise_sum",
        "tallies": "scalar_sums",
        "shift_at_play": "noise_dot_iterate_sum",
        "shift_at_reference": "noise_dot_reference_sum",
        "potential": "potential_sum",
        "loose_game": "unpooled_game_sum",
        "loose_sums": "unpooled_sums",
        "loose_are_solved": "unpooled_games_converged",
        "refuted_round": "first_nonmonotone_round",
    },
    "snapshot": {"books": "sums", "x": "point", "slot": "pool_index", "guarantee": "bound_terms"},
    # The keys of `Game.to_arrays`, at any depth.
    "derived_game": {},
}

# The keys of `Coordinator.get_state`.
_CHECKPOINT_KEYS = {
    "books": "regret_sums",
    "rows": "snapshots",
    "paid": "cumulative_costs",
    "account": "accumulator",
}

# The entries of `RegretAccumulator.checkpoint_fields`.
_ACCUMULATOR_FIELDS = {
    "curvature": "quadratic_term_sums",
    "slots": "pool_indices",
    "loose_games": "unpooled_games",
}

# The state fields that each class sets. A user's subclass keeps the names of its own fields.
_STATE_FIELDS: dict[type, dict[str, str]] = {
    SteppedLearner: {"paid": "stability_sum", "energy": "squared_norm_sum"},
    MirrorDescent: {"reach": "max_squared_distance"},
    AdaptiveExpWeight: {"previous": "previous_gradient"},
    OptimisticDualAveraging: {"guess": "predicted_gradient"},
    OptimisticMirrorDescent: {"guess": "predicted_gradient"},
    UnderGrad: {"guess": "predicted_gradient", "lead": "leading_point"},
    RegretMatchingPlus: {"energy": "squared_norm_sum"},
    Delayed: {"recent": "gradient_buffer"},
    PayoffOnly: {"level": "baseline"},
    Bandit: {"level": "baseline"},
}


def rename_keys(value: Any, names: Mapping[str, str]) -> Any:
    """Return `value` with the keys of its nested dicts replaced according to `names`."""
    if not isinstance(value, dict):
        return value
    return {names.get(key, key): rename_keys(entry, names) for key, entry in value.items()}


def upgrade_checkpoint(checkpoint: dict[str, Any], coordinator: Coordinator) -> dict[str, Any]:
    """Convert a decoded format 1 checkpoint to what `coordinator.get_state` returns."""
    groups = list_stored_groups(checkpoint, coordinator)
    for group, state in zip(groups, checkpoint["states"], strict=True):
        _upgrade_state(group.rule, group.context, state)
    checkpoint["account"] = rename_keys(checkpoint["account"], _ACCUMULATOR_FIELDS)
    return {_CHECKPOINT_KEYS.get(key, key): value for key, value in checkpoint.items()}


def _upgrade_state(learner: Learner, context: Seat, state: State) -> None:
    """Convert `state`, and the states of the learners that `learner` wraps, in place.

    A sum that format 1 lacks is NaN, so a run that had no regret bound still has none.
    """
    fields = vars(state)
    if isinstance(learner, Safeguard | RoadSafeguard):
        _add_safeguard(learner, context, state)
        return
    for learner_class, names in _STATE_FIELDS.items():
        if isinstance(learner, learner_class):
            fields |= {new: fields.pop(old) for old, new in names.items() if old in fields}
    if isinstance(learner, UnderGrad):
        fields.pop("haste", None)
    if isinstance(learner, FeedbackWrapper):
        _upgrade_state(learner.learner, context, state.inner)
    if isinstance(learner, FeedbackWrapper | SteppedLearner):
        for name, value in vars(learner.start(context)).items():
            is_sum = learner.state_fields.get(name) is FieldKind.PLAYER_SUM
            fields.setdefault(name, value * np.nan if is_sum else value)
    if _lacked_bound(learner, context):
        state.stability_sum = state.stability_sum * np.nan


def _lacked_bound(learner: Learner, context: Seat) -> bool:
    """Return whether the learner's bound rests on a part of its rule that release 0.1.0 lacked."""
    is_entropic = isinstance(learner, MirrorDescent) and context.space.geometry != "euclidean"
    if is_entropic or isinstance(learner, LazyMirrorDescent):
        return cast(SteppedLearner, learner).stepper.needs_stabilization
    return isinstance(learner, AnchoredGradient)


def _add_safeguard(learner: Safeguard | RoadSafeguard, context: Seat, state: State) -> None:
    """Make the stored state of UnderGrad the heuristic's, inside a safeguard that starts now."""
    stored, upgraded = State(vars(state)), learner.start(context)
    if isinstance(learner, Safeguard):
        _upgrade_state(learner.heuristic, context, stored)
        upgraded.heuristic = stored
    else:
        vars(upgraded.heuristic).update(_convert_road_fields(context, stored))
    upgraded.x, upgraded.max_overshoot = stored.x, upgraded.max_overshoot * np.nan
    vars(state).clear()
    vars(state).update(vars(upgraded))


def _convert_road_fields(context: Seat, stored: State) -> dict[str, Any]:
    # Once it had seen noise, the old rule weighted round t by t and no longer tracked the total.
    weight_sum = np.where(stored.is_calm, stored.memory, stored.memory + stored.weight**2 / 2)
    rate = stored.rate * np.where(stored.is_calm, stored.nudge, stored.weight)
    return {
        "x": stored.x,
        "average": stored.average,
        "leading_point": stored.lead,
        "scores": context.space.spread(stored.rate) * stored.scores,
        "flows": stored.flow,
        "total_flows": stored.flow,
        "costs": stored.cost,
        "rate": rate,
        "restart_rate": rate,
        "inverse_temperature": stored.rate * weight_sum,
        "age": stored.weight,
    }
