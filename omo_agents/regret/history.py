"""Regret for any other map, by quadrature. It stores every play, so its memory grows."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial

import numpy as np

from omo_agents._support.arrays import Bools, Floats, Ints
from omo_agents.games.aggregative import AggregativeGame
from omo_agents.games.base import Game, Players
from omo_agents.games.mapped import MapGame
from omo_agents.games.mixture import sum_weighted_games
from omo_agents.games.nature import RoundGame
from omo_agents.regret.accumulator import (
    Comparator,
    ComparatorKind,
    IndividualRegret,
    RegretAccumulator,
    RegretFunction,
    add_unpooled_game,
)
from omo_agents.regret.clustering import find_clusters, sum_over_points
from omo_agents.regret.paths import PathTerm, integrate_paths, minimize_path_integrals
from omo_agents.regret.references import (
    ReferenceSolution,
    get_reference_solution,
    solve_best_effort,
)
from omo_agents.regret.sums import RegretSums

#: Above this many players × rounds, own regret is an upper bound.
OWN_REGRET_LIMIT = 20_000
#: The relative accuracy of the figures of the last round, and of earlier rounds.
_FINAL_TOLERANCE, _ROW_TOLERANCE = 1e-7, 1e-4
_MAX_SAMPLED_GAME_COUNT = 16


class HistoryAccumulator(RegretAccumulator):
    checkpoint_fields = ("points", "pool_indices", "unpooled_games", "references")

    def __init__(self, game: Game, pool: Sequence[Game]) -> None:
        super().__init__(game, pool)
        self.points = bytearray()  # one flat buffer is far smaller than an array for each round
        self.pool_indices: list[int] = []  # −1 for an unpooled round
        self.unpooled_games: list[Game] = []
        #: o_t of each unpooled round. It is None until a figure needs it.
        self.references: list[Floats | None] = []
        self.unsolved_indices: set[int] = set()

    def supports_game(self, game: Game) -> bool:
        return True

    def solve_unpooled_game(self, sums: RegretSums, round_game: RoundGame) -> Floats | None:
        if round_game.nominal_game is None and round_game.additive_noise is None:
            return None
        return super().solve_unpooled_game(sums, round_game)

    def record_round(self, sums: RegretSums, round_game: RoundGame, x: Floats) -> None:
        self.points += x.tobytes()
        self.pool_indices.append(-1 if round_game.pool_index is None else round_game.pool_index)
        if round_game.pool_index is None:
            self.unpooled_games.append(round_game.game)
            self.references.append(sums.unpooled_reference)
            if isinstance(self.game, AggregativeGame):
                add_unpooled_game(sums, round_game.game)

    def build_regret_function(self, sums: RegretSums) -> HistoryRegretFunction:
        return HistoryRegretFunction(self, sums)

    def get_unpooled_reference(self, sums: RegretSums, game: Game) -> ReferenceSolution:
        index = int(sums.round_counts[-1]) - 1
        return ReferenceSolution(self.get_reference(index), index not in self.unsolved_indices)

    def get_reference(self, index: int) -> Floats:
        """Return o_t of the unpooled round `index`, solving its game if necessary."""
        if (x := self.references[index]) is None:
            start = self.references[index - 1] if index else None
            game = self.unpooled_games[index]
            x, is_equilibrium = get_reference_solution(game, start, self.continuation)
            self.references[index] = x
            if not is_equilibrium:
                self.unsolved_indices.add(index)
        return x

    def copy_accumulator(self) -> HistoryAccumulator:
        result = HistoryAccumulator(self.game, self.pool)
        for name in self.checkpoint_fields:
            setattr(result, name, getattr(self, name).copy())
        return result

    @cached_property
    def arrays(self) -> tuple[Floats, Ints]:
        """The plays and pool indices of a copy that receives no more rounds."""
        points = np.frombuffer(self.points).reshape(len(self.pool_indices), -1)
        return points, np.array(self.pool_indices)

    @cached_property
    def pooled_dynamic_terms(self) -> Floats:
        """I_t(o_t→x_t) in each pooled round, and 0 in the others."""
        points, pool_indices = self.arrays
        terms = np.zeros(len(points))
        for index, game in enumerate(self.pool):
            if len(rounds := np.flatnonzero(pool_indices == index)):
                reference = get_reference_solution(game).x
                terms[rounds] = _integrate_in_chunks(
                    [game] * len(rounds), reference, points[rounds]
                )
        return terms

    @cached_property
    def unpooled_dynamic_terms(self) -> Floats:
        """I_t(o_t→x_t) in each unpooled round."""
        points, pool_indices = self.arrays
        references = np.array([self.get_reference(i) for i in range(len(self.references))])
        return _integrate_in_chunks(self.unpooled_games, references, points[pool_indices < 0])


class HistoryRegretFunction(RegretFunction):
    def __init__(self, accumulator: HistoryAccumulator, sums: RegretSums) -> None:
        super().__init__(accumulator.game, accumulator.pool, sums)
        self._accumulator = accumulator
        points, pool_indices = accumulator.arrays
        points, pool_indices = points[: sums.round_count], pool_indices[: sums.round_count]
        self._pooled_plays = [(g, points[pool_indices == i]) for i, g in self.pool_games.items()]
        self._unpooled_points = points[pool_indices < 0]
        self._unpooled_games = accumulator.unpooled_games[: len(self._unpooled_points)]
        self._is_final = sums.round_count == len(accumulator.pool_indices)
        self._tolerance = _FINAL_TOLERANCE if self._is_final else _ROW_TOLERANCE
        self.has_single_comparator = isinstance(self.game, AggregativeGame)

    @cached_property
    def _pooled_dynamic_regret(self) -> float:
        return float(self._accumulator.pooled_dynamic_terms[: self.sums.round_count].sum())

    @cached_property
    def _scale(self) -> float:
        """The magnitude of regret, which tolerances refer to."""
        linearized_regret = self.sums.compute_linearized_regret(self.sums.mean_iterate)
        return abs(self._pooled_dynamic_regret) + abs(linearized_regret)

    def compute_regret(self, u: Floats) -> float:
        total = self.sums.noise_dot_iterate_sum - float(self.sums.noise_sum @ u)
        total += self._pooled_dynamic_regret
        for game, points in self._pooled_plays:
            reference = get_reference_solution(game).x
            if not np.array_equal(u, reference):
                # Replacing the start of the paths adds a term that is nearly affine in the play.
                change = partial(self._change_start, game, reference, u)
                max_count = (1024 if len(points) <= 1024 else 128) if self._is_final else 4
                tolerance = self._tolerance * self._scale / len(self._pooled_plays)
                total += float(sum_over_points(change, points, tolerance, max_count))
        if summed := self._summed_unpooled_rounds:
            game, reference = summed
            mean_play = self._unpooled_points.mean(axis=0, keepdims=True)
            dynamic_terms = self._accumulator.unpooled_dynamic_terms[: len(self._unpooled_games)]
            change_at_mean = self._change_start(game, reference, u, mean_play)
            return total + float(dynamic_terms.sum() + change_at_mean[0])
        integrals = _integrate_in_chunks(
            self._unpooled_games, u, self._unpooled_points, self._tolerance
        )
        return total + float(integrals.sum())

    @cached_property
    def _summed_unpooled_rounds(self) -> tuple[Game, Floats] | None:
        """The sum of the unpooled games and their o_t, if that is one point and this is a row."""
        game, reference = self.sums.unpooled_game_sum, self.sums.unpooled_reference
        if self._is_final or game is None or reference is None:
            return None
        references = self._accumulator.references[: len(self._unpooled_games)]
        is_common = all(r is reference or np.array_equal(r, reference) for r in references)  # type: ignore[arg-type]
        return (game, reference) if is_common else None

    def _change_start(self, game: Game, old: Floats, new: Floats, ends: Floats) -> Floats:
        starts = np.repeat([new, old], len(ends), axis=0)
        integrals = self._integrate_paths([game] * len(starts), starts, np.tile(ends, (2, 1)))
        return integrals[: len(ends)] - integrals[len(ends) :]

    def _integrate_paths(self, games: Sequence[Game], starts: Floats, ends: Floats) -> Floats:
        scale = self._scale / self.sums.round_count
        return integrate_paths(games, starts, ends, self._tolerance, scale)

    def compute_loss(self, u: Floats) -> float:
        total = float(self.sums.noise_sum @ u) - self.sums.noise_dot_reference_sum
        for game, points in self._pooled_plays:
            total += (
                len(points) * self._integrate_paths([game], get_reference_solution(game).x, u)[0]
            )
        if summed := self._summed_unpooled_rounds:
            return float(total + self._integrate_paths([summed[0]], summed[1], u)[0])
        games = self._unpooled_games
        references = np.array([self._accumulator.get_reference(i) for i in range(len(games))])
        return float(total + _integrate_in_chunks(games, references, u, self._tolerance).sum())

    def compute_dynamic_regret(self) -> float:
        total = self.sums.noise_dot_iterate_sum - self.sums.noise_dot_reference_sum
        total += float(self._accumulator.unpooled_dynamic_terms[: len(self._unpooled_games)].sum())
        return total + self._pooled_dynamic_regret

    @property
    def has_equilibria(self) -> bool:
        self.compute_dynamic_regret()  # it solves the unpooled rounds
        first_unsolved = min(self._accumulator.unsolved_indices, default=np.inf)
        return super().has_equilibria and first_unsolved >= len(self._unpooled_games)

    def compute_mean_game(self) -> Game:
        if isinstance(self.game, AggregativeGame):
            return super().compute_mean_game()
        games = [*self.pool_games.values(), *self._unpooled_games]
        counts = [len(points) for _, points in self._pooled_plays] + [1] * len(self._unpooled_games)
        return sum_weighted_games(games, [count / self.sums.round_count for count in counts])

    def _sample_unpooled_rounds(self) -> Iterator[tuple[int, float]]:
        """Yield the index and weight of one random unpooled round in each of equal strata."""
        if count := len(self._unpooled_games):
            rng = np.random.default_rng(0)  # a fixed stride could alias with a periodic nature
            sample_count = min(count, _MAX_SAMPLED_GAME_COUNT * (4 if self._is_final else 1))
            for stratum in np.array_split(np.arange(count), sample_count):
                yield int(rng.choice(stratum)), len(stratum)

    def _get_play_terms(self, max_count: int) -> list[PathTerm]:
        terms = [
            PathTerm(self._unpooled_games[index], self._unpooled_points[index], weight)
            for index, weight in self._sample_unpooled_rounds()
        ]
        for game, points in self._pooled_plays:
            means, sizes, _ = find_clusters(points, max_count)
            terms += map(partial(PathTerm, game), means, sizes, strict=True)
        return terms

    def _get_reference_terms(self) -> list[PathTerm]:
        return [
            PathTerm(self._unpooled_games[index], self._accumulator.get_reference(index), weight)
            for index, weight in self._sample_unpooled_rounds()
        ] + [PathTerm(g, get_reference_solution(g).x, len(x)) for g, x in self._pooled_plays]

    @cached_property
    def _bounded_players(self) -> Players:
        return Players(self.game.names, self.game.space.truncate_to_radius(self.radius))

    def _search_comparator(self, target: ComparatorKind) -> Comparator:
        if isinstance(self.game, AggregativeGame):
            # Aggregates have no projection. The mean game's equilibrium is both comparators when
            # the costs are symmetric, and the worst case tends to it as play converges.
            game = self.constant_game or self.compute_mean_game()
            return Comparator(get_reference_solution(game).x, target, is_global=False)
        if target == "best":
            terms = self._get_reference_terms()
        else:
            terms = self._get_play_terms(4 if self._is_final else 1)
        start = self.sums.mean_iterate
        if self.constant_game and self.has_equilibria:
            start = get_reference_solution(self.constant_game).x
        tolerance, node_count = self._tolerance * self._scale, 4 if self._is_final else 2
        u = minimize_path_integrals(
            terms, self.sums.noise_sum, self._bounded_players, start, tolerance, node_count
        )
        return Comparator(u, target, is_global=False, radius=self.get_active_radius(u))

    def compute_individual_regret(self, cumulative_costs: Floats) -> IndividualRegret:
        space = self.game.space
        if (
            isinstance(self.game, AggregativeGame)
            or space.player_count * self.sums.round_count > OWN_REGRET_LIMIT
            or self.sums.noise_sum.any()
        ):
            return super().compute_individual_regret(cumulative_costs)
        masks = np.repeat(np.eye(space.player_count, dtype=bool), space.block_sizes, axis=1)
        terms = self._get_play_terms(8)
        if not _has_utilities(terms[-1], masks):
            return super().compute_individual_regret(cumulative_costs)

        def compute_mean_gradient(u: Floats) -> Floats:
            total = np.zeros(len(u))
            for mask in masks:
                total[mask] = sum(w * game(np.where(mask, u, x))[mask] for game, x, w in terms)
            return total / self.sums.round_count

        def compute_gains(games: Sequence[Game], points: Floats) -> Floats:
            """Return each player's gain from deviating to `u`, with a row for each point."""
            deviations = (np.where(mask, u, points) for mask in masks)
            tolerance = _FINAL_TOLERANCE if self.sums.round_count <= 100 else _ROW_TOLERANCE
            scale = self._scale / self.sums.round_count
            integrate = _integrate_in_chunks if len(points) > 256 else integrate_paths
            return np.column_stack(
                [integrate(games, x, points, tolerance, scale) for x in deviations]
            )

        best_responses = MapGame(compute_mean_gradient, self._bounded_players)
        u = solve_best_effort(best_responses, self.sums.mean_iterate).x
        values = np.zeros(space.player_count)
        if self._unpooled_games:
            values += compute_gains(self._unpooled_games, self._unpooled_points).sum(axis=0)
        for game, points in self._pooled_plays:
            values += sum_over_points(
                lambda x, game=game: compute_gains([game] * len(x), x),  # type: ignore[misc]
                points,
                _ROW_TOLERANCE * self._scale,
                len(points),
            )
        return IndividualRegret(values, "local", self.get_active_radius(u))


def _integrate_in_chunks(
    games: Sequence[Game],
    starts: Floats,
    ends: Floats,
    tolerance: float = _FINAL_TOLERANCE,
    min_scale: float = 0.0,
) -> Floats:
    """Like `integrate_paths`, but later rounds, whose paths are often shorter, use fewer nodes."""
    integrals, first = np.zeros(len(games)), 0
    if len(games):
        starts, ends = np.broadcast_arrays(np.atleast_2d(starts), np.atleast_2d(ends))
    while first < len(games):
        chunk = slice(first, 4 + first + first // 2)
        scale = max(float(np.abs(integrals[:first]).sum()) / chunk.stop, min_scale)
        integrals[chunk] = integrate_paths(
            games[chunk], starts[chunk], ends[chunk], tolerance, scale
        )
        first = chunk.stop
    return integrals


def _has_utilities(term: PathTerm, masks: Bools) -> bool:
    """Return whether each player's block of F is a gradient in its own variables, at one point."""
    if len(masks) == len(term.endpoint):
        return True
    jacobian, direction = term.game.jacobian(term.endpoint), np.linspace(1, 2, len(term.endpoint))
    products = (((jacobian @ (direction * m))[m], (jacobian.T @ (direction * m))[m]) for m in masks)
    return all(np.linalg.norm(a - b) <= 1e-5 * np.linalg.norm(a) for a, b in products)
