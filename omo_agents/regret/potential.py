"""Exact regret for maps that are gradients, in constant memory: I_t(a→b) = Φ_t(b) − Φ_t(a)."""

from functools import cached_property

from omo_agents._support.arrays import Floats
from omo_agents._support.errors import NoSolutionError
from omo_agents.games.base import Game, Players
from omo_agents.games.mixture import Mixture
from omo_agents.games.nature import RoundGame
from omo_agents.regret.accumulator import (
    Comparator,
    ComparatorKind,
    RegretAccumulator,
    RegretFunction,
    add_unpooled_game,
)
from omo_agents.regret.references import get_monotonicity, get_reference_solution, solve_best_effort
from omo_agents.regret.sums import RegretSums


class PotentialAccumulator(RegretAccumulator):
    def supports_game(self, game: Game) -> bool:
        return game.has_potential

    def record_round(self, sums: RegretSums, round_game: RoundGame, x: Floats) -> None:
        sums.potential_sum += round_game.game.potential(x)
        if round_game.pool_index is None and sums.unpooled_reference is not None:
            add_unpooled_game(sums, round_game.game)
            reference_potential = round_game.game.potential(sums.unpooled_reference)
            sums.unpooled_sums = sums.unpooled_sums + reference_potential

    def build_regret_function(self, sums: RegretSums) -> PotentialRegretFunction:
        return PotentialRegretFunction(self.game, self.pool, sums)


class PotentialRegretFunction(RegretFunction):
    has_single_comparator = True

    @cached_property
    def _mean(self) -> Game:
        mean, sums = self.compute_mean_game(), self.sums
        return (
            Mixture([mean], [1.0], sums.noise_sum / sums.round_count)
            if sums.noise_sum.any()
            else mean
        )

    @cached_property
    def _potential_at_references(self) -> float:
        sums = self.sums
        pooled = (
            sums.round_counts[s] * g.potential(get_reference_solution(g).x)
            for s, g in self.pool_games.items()
        )
        return float(sum(pooled, sums.unpooled_sums)) + sums.noise_dot_reference_sum

    def compute_regret(self, u: Floats) -> float:
        potential_at_iterates = self.sums.potential_sum + self.sums.noise_dot_iterate_sum
        return potential_at_iterates - self.sums.round_count * self._mean.potential(u)

    def compute_loss(self, u: Floats) -> float:
        return self.sums.round_count * self._mean.potential(u) - self._potential_at_references

    def compute_dynamic_regret(self) -> float:
        return (
            self.sums.potential_sum
            + self.sums.noise_dot_iterate_sum
            - self._potential_at_references
        )

    def _search_comparator(self, target: ComparatorKind) -> Comparator:
        radius = None
        try:
            solution = solve_best_effort(self._mean)
        except NoSolutionError:
            radius, truncated_game = self.radius, Mixture([self._mean], [1.0])
            truncated_game.space = self.game.space.truncate_to_radius(radius)
            truncated_game.players = Players(truncated_game.names, truncated_game.space)
            solution = solve_best_effort(truncated_game)
        games = [*self.pool_games.values(), *filter(None, [self.sums.unpooled_game_sum])]
        is_convex = all(get_monotonicity(game).monotone for game in games)
        return Comparator(solution.x, target, solution.is_equilibrium and is_convex, radius)
