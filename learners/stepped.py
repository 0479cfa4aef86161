"""The base class of rules that have a step size and a geometry."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal

from omo_agents._support.arrays import as_positive
from omo_agents._support.errors import InputError
from omo_agents.learners.base import Learner, Seat, State, check_set_operations
from omo_agents.learners.road_steps import RoadStep, get_route_sets
from omo_agents.learners.state import declare_fields
from omo_agents.learners.steps import (
    Adaptive,
    ConstantStep,
    Horizon,
    ScheduledStep,
    StepSize,
    Universal,
)
from omo_agents.sets.base import Geometry, StrategySet
from omo_agents.sets.simplex import as_geometry

type StepLike = StepSize | float | Callable[[int], float] | Literal["published"] | None


@dataclass(frozen=True)
class SteppedLearner(Learner):
    """A rule with a step size and a geometry.

    Args:
        step: None for the default, which needs no tuning; "published" for the source's step; a
            number; a function of the round; or an `Adaptive`, `Horizon` or `Smooth`.
        geometry: "euclidean" or "entropy", or None for the set's own geometry.

    Raises:
        InputError: If `step` or `geometry` is none of these.
    """

    step: StepLike = None
    geometry: Geometry | None = None

    default_step: ClassVar[StepSize] = Adaptive()
    published_step: ClassVar[StepSize] = Horizon()
    state_fields = declare_fields(
        coordinate="scores previous_signal",
        player="rate stability_sum squared_norm_sum radius",
        player_sum="measured_stability",
    )

    def __post_init__(self) -> None:
        if self.geometry is not None:
            as_geometry(self.geometry)
        _ = self.stepper  # validate `step` now, not during the run

    @cached_property
    def stepper(self) -> StepSize:
        """The step size object. Call its `advance` once a round."""
        if self.step is None:
            return self.default_step
        if isinstance(self.step, StepSize):
            return self.step
        if isinstance(self.step, type):
            raise InputError(f"step is a class; write {self.step.__name__}()")
        if callable(self.step):
            return ScheduledStep(self.step)
        if isinstance(self.step, str) and self.step == "published":
            return self.published_step
        return ConstantStep(as_positive('step, unless it is "published" or a function,', self.step))

    @property
    def is_no_regret(self) -> bool:
        return self.stepper.is_no_regret and type(self).guarantee is not Learner.guarantee

    @property
    def uses_game_scales(self) -> bool:
        return self.stepper.uses_game_scales

    def has_constant_step(self, round_count: int) -> bool:
        if isinstance(step := self.stepper, ScheduledStep):
            return step.function(1) == step.function(round_count)
        return step.is_constant

    def prepare_set(self, space: StrategySet) -> StrategySet:
        step_needs = ("bounded",) if isinstance(self.stepper, Universal) else ()
        return check_set_operations(space, self.geometry, self.needs + step_needs)

    def specialize_for_set(self, space: StrategySet) -> Learner:
        if not get_route_sets(space):
            return self
        specialized = copy(self)
        vars(specialized)["stepper"] = RoadStep(self.stepper, self.step is None)
        return specialized

    def opening(self, context: Seat, per_unit_rate: bool) -> State:
        """Create a state with the first `rate`, `scores` and `x`.

        Args:
            context: The learner's set and the public information.
            per_unit_rate: If true, `x` is the mirror image of rate·scores, and otherwise of the
                scores.

        Returns:
            The new state.
        """
        state, space = State(), context.space
        self.stepper.start(context, state)
        summed_scores = self.stepper.get_initial_scores(context)
        scaled_scores = space.spread(state.rate) * summed_scores
        state.scores = summed_scores if per_unit_rate else scaled_scores
        state.x = space.mirror(scaled_scores)
        return state
