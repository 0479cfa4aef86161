"""The regret figures of a run, each computed on first use."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Literal, cast, get_args

import numpy as np
from numpy.typing import ArrayLike

from omo_agents._support.arrays import Floats, as_vector
from omo_agents._support.errors import InputError
from omo_agents.games.aggregative import AggregativeGame
from omo_agents.games.base import Game
from omo_agents.regret.accumulator import Comparator, IndividualRegret, RegretFunction
from omo_agents.regret.bounds import (
    compute_reference_bound,
    compute_theorem_bound,
    compute_unlisted_route_cost,
)
from omo_agents.regret.references import (
    ReferenceSolution,
    describe_monotonicity,
    get_reference_solution,
    solve_best_effort,
)
from omo_agents.regret.tracker import RegretTracker, Snapshot, select_verdict_snapshots
from omo_agents.regret.verdict import (
    RegretStatistics,
    RunTraits,
    Verdict,
    classify_regret,
    describe_regret,
)
from omo_agents.regret.weighted import (
    WeightedRegret,
    apply_weights,
    can_apply_weights,
    describe_weighted_regret,
    get_player_weights,
)

type ComparatorName = Literal["best", "worst-case", "averaged"]
type ComparatorLike = ComparatorName | ArrayLike

_UNKNOWN_LEARNERS = RunTraits()


class Analysis:
    """The regret of a run against one comparator. `Run.analysis` and `Run.against` create it.

    Args:
        tracker: The run's regret tracker. Later rounds must not change it.
        snapshots: The kept rounds, ending with the last.
        mean_game: Nature's mean game, if it has one.
        comparator: "best" for the point of minimum summed loss, "worst-case" for the point of
            maximum joint regret, "averaged" for the mean game's equilibrium, or a point.
        compute_divergences: Maps a comparator u to each player's D(u, x₁). Without it, the
            learners' own bounds are not used.
        traits: What the verdict needs to know about the learners and the run.

    Raises:
        InputError: `comparator` is neither one of these names nor a point of the set.
    """

    def __init__(
        self,
        tracker: RegretTracker,
        snapshots: Sequence[Snapshot],
        mean_game: Game | None,
        comparator: ComparatorLike = "best",
        compute_divergences: Callable[[Floats], Floats] | None = None,
        traits: RunTraits = _UNKNOWN_LEARNERS,
    ) -> None:
        self._tracker, self._snapshots, self._mean_game = tracker, snapshots, mean_game
        self._compute_divergences, self._traits = compute_divergences, traits
        self._game, self._last = tracker.accumulator.game, snapshots[-1]
        self._requested = _validate_comparator(comparator, self._game, len(self._last.x))
        # The verdict and the table share these, by round.
        self._comparators: dict[tuple[str, int], Comparator] = {}

    @property
    def comparator(self) -> Comparator:
        """The fixed strategy that the other figures are measured against."""
        return self._get_comparator(self._function)

    @cached_property
    def regret_n(self) -> float:
        """Joint regret: the sum over the rounds of the path integral from comparator to play."""
        return self._function.compute_regret(self.comparator.x)

    @cached_property
    def worst_case_regret(self) -> float:
        """The maximum of joint regret over all fixed strategies."""
        return self._compute_worst_case_regret(self._function, self.regret_n)

    @cached_property
    def regret_s(self) -> float:
        """Standard regret: the plays' summed loss less the comparator's. No theorem bounds it."""
        function = self._function
        return function.compute_dynamic_regret() - function.compute_loss(self.comparator.x)

    @property
    def linearised(self) -> float:
        """Σ ⟨g_t, x_t − u⟩, which is at least joint regret when the maps are monotone."""
        return self._last.sums.compute_linearized_regret(self.comparator.x)

    @cached_property
    def dynamic_regret(self) -> float:
        """Regret against each round's own equilibrium, before noise. NaN if one has none."""
        return self._function.compute_dynamic_regret() if self._function.has_equilibria else np.nan

    @cached_property
    def own_regret(self) -> IndividualRegret:
        """Each player's regret, and whether it is exact."""
        return self._function.compute_individual_regret(self._tracker.cumulative_costs)

    @cached_property
    def weighted(self) -> WeightedRegret | None:
        """Weighted joint regret, if the maps are not monotone but player weights make them so."""
        if self._monotonicity[0] or not can_apply_weights(self._tracker):
            return None
        weights, proved = get_player_weights(tuple(self._sampled_games))
        if weights is None:
            return None
        tracker, snapshot = apply_weights(self._tracker, self._last, weights)
        analysis = Analysis(tracker, [snapshot], None, "worst-case", self._compute_divergences)
        proved = proved and not self._last.sums.round_counts[-1]
        return WeightedRegret(weights, proved, analysis.regret_n, analysis.bound)

    @property
    def has_theorem(self) -> bool:
        """Whether `bound` is the learners' own guarantee, and not the reference bound."""
        return self._last.bound_terms is not None and self._compute_divergences is not None

    @property
    def bound(self) -> float:
        """The bound on `regret_n`, with this run's constants."""
        return self._compute_bounds([self._last], self.comparator.x)[0]

    @cached_property
    def columns(self) -> dict[str, list[float]]:
        """For each kept round, the figures of a run that had stopped there."""
        rows = list(map(self._compute_row, self._snapshots))
        return {name: [row[name] for row in rows] for name in rows[0]}

    @cached_property
    def verdict(self) -> Verdict:
        """The less favorable of the verdicts on this comparator and on the worst case."""
        snapshots = select_verdict_snapshots(self._snapshots)
        functions = list(map(self._build_function, snapshots))
        regrets = [
            self.regret_n if f is self._function else f.compute_regret(self._get_comparator(f).x)
            for f in functions
        ]
        cases = [self._build_statistics(snapshots, regrets, self.comparator)]
        is_monotone, monotonicity = self._monotonicity
        if not is_monotone:
            conclusion = "The theorem needs monotone maps, so it guarantees nothing here."
            if weighted := self.weighted:
                conclusion = describe_weighted_regret(weighted, self.has_theorem)
            reasons = [monotonicity, *describe_regret(cases), conclusion]
            return Verdict("not-monotone", reasons, cases[0].growth)
        # In a zero-sum game, any play can have zero regret against the equilibrium.
        worst_regrets = list(
            map(self._compute_worst_case_regret, functions[:-1], regrets[:-1], strict=True)
        )
        worst_regrets.append(self.worst_case_regret)
        if worst_regrets != regrets:
            worst_case = self._get_comparator(self._function, "worst-case")
            cases.append(self._build_statistics(snapshots, worst_regrets, worst_case))
        return classify_regret(cases, monotonicity)

    @cached_property
    def _function(self) -> RegretFunction:
        return self._tracker.accumulator.build_regret_function(self._last.sums)

    def _build_function(self, snapshot: Snapshot) -> RegretFunction:
        if snapshot is self._last:
            return self._function
        return self._tracker.accumulator.build_regret_function(snapshot.sums)

    def _get_comparator(
        self, function: RegretFunction, name: ComparatorName | None = None
    ) -> Comparator:
        requested = name or self._requested
        if not isinstance(requested, str):
            return Comparator(requested, "given")
        is_shared = requested == "worst-case" and function.has_single_comparator
        kind = "best" if is_shared else requested
        key = (kind, 0 if kind == "averaged" else function.sums.round_count)
        if key not in self._comparators:
            if kind == "averaged":
                solution = solve_best_effort(self._mean_game or self._function.compute_mean_game())
                self._comparators[key] = Comparator(solution.x, kind, solution.is_equilibrium)
            else:
                self._comparators[key] = function.find_comparator(kind)
        return self._comparators[key]._replace(kind=requested)

    def _compute_worst_case_regret(self, function: RegretFunction, regret: float) -> float:
        """Return the maximum regret. A local search may not reach the known value `regret`."""
        u = self._get_comparator(function, "worst-case").x
        if u is self._get_comparator(function).x:
            return regret
        return max(function.compute_regret(u), regret)

    def _compute_row(self, snapshot: Snapshot) -> dict[str, float]:
        function = self._build_function(snapshot)
        u, dynamic_regret = self._get_comparator(function).x, function.compute_dynamic_regret()
        regret = function.compute_regret(u)
        return {
            "joint_regret": regret,
            "bound": self._compute_bounds([snapshot], u)[0],
            "linearised_regret": snapshot.sums.compute_linearized_regret(u),
            "standard_regret": dynamic_regret - function.compute_loss(u),
            "dynamic_regret": dynamic_regret if function.has_equilibria else np.nan,
            "worst_case_regret": self._compute_worst_case_regret(function, regret),
            "equilibrium_distance": self._compute_equilibrium_distance(snapshot),
        }

    def _compute_equilibrium_distance(self, snapshot: Snapshot) -> float:
        if game := snapshot.game:
            equilibria = [self._tracker.accumulator.get_unpooled_reference(snapshot.sums, game)]
        else:
            equilibria = self._pool_equilibria[snapshot.pool_index or 0]
        distances = [np.linalg.norm(snapshot.x - e.x) for e in equilibria if e.is_equilibrium]
        return float(min(distances, default=np.nan))

    @cached_property
    def _pool_equilibria(self) -> dict[int, list[ReferenceSolution]]:
        pool_games = self._function.pool_games
        equilibria = {index: [get_reference_solution(game)] for index, game in pool_games.items()}
        game = self._function.constant_game
        if game and self._function.has_equilibria and not isinstance(game, AggregativeGame):
            # If there are many equilibria, the solver returns one near its start.
            equilibria[next(iter(pool_games))].append(solve_best_effort(game, self._last.x))
        return equilibria

    def _compute_bounds(self, snapshots: Sequence[Snapshot], u: Floats) -> list[float]:
        if self._compute_divergences is None or not self.has_theorem:
            return [compute_reference_bound(snapshot.sums, u) for snapshot in snapshots]
        divergences = self._compute_divergences(u)
        return [compute_theorem_bound(self._game, s, u, divergences) for s in snapshots]

    def _build_statistics(
        self, snapshots: Sequence[Snapshot], regrets: Sequence[float], comparator: Comparator
    ) -> RegretStatistics:
        sums, u = self._last.sums, comparator.x
        extent = np.linalg.norm(u) + np.linalg.norm(sums.initial_point) + sums.max_displacement
        return RegretStatistics(
            rounds=np.array([snapshot.sums.round_count for snapshot in snapshots], np.float64),
            regrets=np.array(regrets),
            bounds=np.array(self._compute_bounds(snapshots, u)),
            reference_bound=compute_reference_bound(sums, u),
            tolerance=float(1e-11 * extent * np.sqrt(sums.squared_gradient_sum * sums.round_count)),
            comparator=comparator,
            has_theorem=self.has_theorem,
            is_constant_game=self._function.constant_game is not None,
            unlisted_route_cost=compute_unlisted_route_cost(self._game, sums, u),
            traits=self._traits,
        )

    @cached_property
    def _monotonicity(self) -> tuple[bool, str]:
        if round_number := self._last.sums.first_nonmonotone_round:
            return False, f"The map of round {round_number} is not monotone."
        return describe_monotonicity(self._sampled_games)

    @cached_property
    def _sampled_games(self) -> list[Game]:
        """The pool games that were played, and a few of the other games."""
        snapshots = (self._snapshots[0], *select_verdict_snapshots(self._snapshots))
        unpooled_games = [snapshot.game for snapshot in snapshots if snapshot.game is not None]
        return [*self._function.pool_games.values(), *unpooled_games]


def _validate_comparator(
    comparator: ComparatorLike, game: Game, size: int
) -> ComparatorName | Floats:
    if isinstance(comparator, str):
        if comparator in get_args(ComparatorName.__value__):
            return cast(ComparatorName, comparator)
        raise InputError(
            f'comparator must be "best", "worst-case", "averaged" or a point, got {comparator!r}'
        )
    point = as_vector("comparator", comparator, size)
    if isinstance(game, AggregativeGame):
        game.validate_aggregate("comparator", point)
    elif game.space.supports_operation("project"):
        projection = game.space.project(point)
        if not np.allclose(projection, point, rtol=1e-7, atol=1e-7 * np.abs(point).max()):
            raise InputError(
                f"comparator must lie in the players' sets, got {comparator!r:.60}; "
                "project it with game.space.project"
            )
    return point
