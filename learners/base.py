"""The interface of every learner."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from omo_agents._support.arrays import Floats, Ints
from omo_agents._support.errors import InputError
from omo_agents._support.rng import CounterBasedRng
from omo_agents.learners.state import FieldKind
from omo_agents.learners.state import State as State
from omo_agents.sets.base import Geometry, Scales, StrategySet

_OPERATION_DESCRIPTIONS = {
    "bounded": "a bounded set",
    "simplex": "a simplex",
    "project": "a Euclidean projection",
    "best_response": "a best response",
    "inner_ball": "a ball inside the set",
}


@dataclass
class Seat:
    """A learner's context: its own set, and the public information available before round 1.

    Attributes:
        names: The names of the players that share the learner's state.
        space: Those players' strategy sets, stacked.
        scales: The game's typical `length`, `cost` and `lipschitz` constant.
        horizon: The planned number of rounds.
        seed: The run's seed. If a batch stacks several replicas, one seed for each player.
    """

    names: Sequence[str]
    space: StrategySet
    scales: Scales
    horizon: int
    seed: int | Sequence[int]
    _streams: dict[str, CounterBasedRng] = field(default_factory=dict, repr=False)

    def select_players(self, players: Ints) -> Seat:
        """Restrict the context to some of its players.

        Args:
            players: The players' indices, in ascending order.

        Returns:
            The context of those players.
        """
        space, names = self.space.select_players(players), [self.names[i] for i in players]
        scales = self.scales.select_players(self.space, players)
        return Seat(names, space, scales, self.horizon, self.seed)

    def streams(self, purpose: str) -> CounterBasedRng:
        """Get the players' private random streams.

        Args:
            purpose: A label. Streams with different labels are independent.

        Returns:
            A generator whose draws depend only on the seed, the player's name and `purpose`.
        """
        if purpose not in self._streams:
            self._streams[purpose] = CounterBasedRng(self.seed, self.names, purpose)
        return self._streams[purpose]


class Feedback(NamedTuple):
    """The answer to one query.

    Attributes:
        round: The round number, counted from 1.
        gradient: The learner's block of F_t. It is empty if the learner reads payoffs.
        public: The game's public signal, such as the total flow on each link, or None.
        payoff: Each player's payoff if the learner reads payoffs, and otherwise None.
        strategy: The player's whole query, if the learner holds only a shard of its set.
        is_exact: Whether `gradient` is F_t at the query, with no private noise or delay.
        is_delayed: Whether a wrapper may keep the learner from acting on a gradient in time.
    """

    round: int
    gradient: Floats
    public: Floats | None = None
    payoff: Floats | None = None
    strategy: Floats | None = None
    is_exact: bool = True
    is_delayed: bool = False


class Guarantee(NamedTuple):
    """A regret bound with one run's constants. Each field has one entry for each player.

    A player's linearised regret against u is at most
    divergence_weight · (√D(u, x₁) + √max_divergence)² + stability_term.

    Attributes:
        divergence_weight: The weight of the divergence, usually 1/η_T.
        max_divergence: The largest D(x_t, x₁), or 0 if the bound does not need it.
        stability_term: The part that does not depend on u.
    """

    divergence_weight: Floats
    max_divergence: Floats
    stability_term: Floats


@dataclass(frozen=True)
class Learner(ABC):
    """An update rule: a frozen configuration, with all mutable data in a `State`.

    Attributes:
        needs: The operations that the set must support; see `StrategySet.supports_operation`.
        stackable: Whether many players can share one `State`. Every field must then be an array
            whose last axis runs over coordinates or players, and no player may affect another.
        state_fields: The `FieldKind` of each state field. A subclass adds to its parents' fields.
            The kind of an undeclared field is inferred from its length and from `points`.
        points: The undeclared fields that are points of the set.
    """

    needs: ClassVar[tuple[str, ...]] = ()
    stackable: ClassVar[bool] = False
    state_fields: ClassVar[Mapping[str, FieldKind]] = {"x": FieldKind.POINT}
    points: ClassVar[tuple[str, ...]] = ("x",)

    def __init_subclass__(cls) -> None:
        declarations = (vars(base).get("state_fields", {}) for base in reversed(cls.__mro__))
        cls.state_fields = {name: kind for fields in declarations for name, kind in fields.items()}
        # A parent's properties do not carry over to a subclass that overrides the update rule.
        overridden = {"start", "after_probe", "update"} & vars(cls).keys()
        if overridden and "stackable" not in vars(cls):
            cls.stackable = False
        if overridden and "guarantee" not in vars(cls):
            cls.guarantee = Learner.guarantee  # type: ignore[method-assign]

    @abstractmethod
    def start(self, context: Seat) -> State:
        """Create the state before round 1.

        Args:
            context: The learner's set and the public information.

        Returns:
            A state whose `x` is the first query.
        """

    def after_probe(self, context: Seat, state: State, feedback: Feedback) -> None:
        """Change `state.x` from the probe to the play. Define it for two queries a round.

        Args:
            context: The learner's set and the public information.
            state: The state, which is updated in place.
            feedback: The answer to the probe.

        Raises:
            NotImplementedError: If the rule makes one query a round.
        """
        raise NotImplementedError

    @abstractmethod
    def update(self, context: Seat, state: State, feedback: Feedback) -> None:
        """Learn from the round, and set `state.x` to the next round's first query.

        Args:
            context: The learner's set and the public information.
            state: The state, which is updated in place.
            feedback: The answer to the play.
        """

    def guarantee(self, context: Seat, state: State) -> Guarantee | None:
        """Evaluate the rule's regret bound.

        Args:
            context: The learner's set and the public information.
            state: The state after a complete round.

        Returns:
            The bound for the rounds so far, or None if the rule has none.
        """
        return None

    def serialize_state(self, context: Seat, state: State) -> State:
        """Convert a state to one that a checkpoint can store. Override it for other objects.

        Args:
            context: The learner's set and the public information.
            state: The state, which must not be modified.

        Returns:
            A state of numbers, text, bytes and arrays, and of lists, tuples and dicts of those.
        """
        return state

    def deserialize_state(self, context: Seat, state: State) -> State:
        """Reverse `serialize_state`.

        Args:
            context: The learner's set and the public information.
            state: A result of `serialize_state`.

        Returns:
            A state that `update` accepts.
        """
        return state

    @property
    def has_extrapolation_step(self) -> bool:
        """Whether the rule probes before it plays."""
        return type(self).after_probe is not Learner.after_probe

    @property
    def reads_payoff(self) -> bool:
        """Whether the rule receives payoffs in place of gradients."""
        return False

    @property
    def is_no_regret(self) -> bool:
        """Whether the rule's bound is sublinear against every monotone nature."""
        return False

    @property
    def uses_game_scales(self) -> bool:
        """Whether the rule's geometry follows the scales' `coordinate_weights`."""
        return False

    def has_constant_step(self, round_count: int) -> bool:
        """Check whether the step size stays constant, in which case the bound may be linear.

        Args:
            round_count: The length of the run.

        Returns:
            True if the step size in the last round equals that in the first.
        """
        return False

    def prepare_set(self, space: StrategySet) -> StrategySet:
        """Convert a set to the geometry that this rule uses.

        Args:
            space: The players' sets.

        Returns:
            The same sets in the rule's geometry.

        Raises:
            InputError: If the sets lack that geometry, or an operation in `needs`.
        """
        return check_set_operations(space, None, self.needs)

    def specialize_for_set(self, space: StrategySet) -> Learner:
        """Select the implementation that runs on a set.

        Args:
            space: The result of `prepare_set`.

        Returns:
            This learner, or its variant for that kind of set, such as a road network's routes.
        """
        return self


def check_set_operations(
    space: StrategySet, geometry: Geometry | None, needs: Sequence[str]
) -> StrategySet:
    """Return `space` in `geometry`, or raise `InputError` if it lacks an operation in `needs`."""
    for operation in needs:
        if not space.supports_operation(operation):
            description = _OPERATION_DESCRIPTIONS.get(operation, operation)
            raise InputError(f"it needs {description}, and has {space}")
    return space if geometry is None else space.with_geometry(geometry)


def map_states(
    function: Callable[..., Any],
    learner: Learner,
    states: Sequence[State],
    spaces: Sequence[StrategySet],
) -> State:
    """Combine states field by field, including those of wrapped learners.

    Args:
        function: Called as function(kind, *values), with one value from each state. `kind` is
            None for an undeclared field that has neither a coordinate nor a player axis.
        learner: The rule that owns the states.
        states: One or more states with the same fields.
        spaces: The set of each state.

    Returns:
        A state that holds the results.
    """
    result = State()
    for name in vars(states[0]):
        values = [getattr(state, name) for state in states]
        if isinstance(values[0], State):
            value = map_states(function, _get_inner_learner(learner, name), values, spaces)
        else:
            kind = learner.state_fields.get(name)
            kind = kind or _infer_field_kind(values, spaces, name in learner.points)
            value = function(kind, *values)
        setattr(result, name, value)
    return result


def _get_inner_learner(learner: Learner, field_name: str) -> Learner:
    """Return the rule that owns a nested state: the attribute of that name, or the wrapped rule."""
    inner = getattr(learner, field_name, None)
    return inner if isinstance(inner, Learner) else getattr(learner, "learner", learner)


def _infer_field_kind(
    values: Sequence[Any], spaces: Sequence[StrategySet], is_point: bool
) -> FieldKind | None:
    lengths = [value.shape[-1:] if isinstance(value, np.ndarray) else () for value in values]
    is_by_player = lengths == [(space.player_count,) for space in spaces]
    if lengths == [(space.dimension,) for space in spaces] and (is_point or not is_by_player):
        return FieldKind.POINT if is_point else FieldKind.COORDINATE
    return FieldKind.PLAYER if is_by_player else None
