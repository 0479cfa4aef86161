"""The equilibrium conditions, linearized at a solution.

A change of parameters changes F by ∂F at fixed x, and moves the set's point x by a shift. The
equilibrium then moves by shift + T·(K·shift − ∂F), where T solves the linearized conditions on
the active face of the set.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from omo_agents._support.arrays import Bools, Floats
from omo_agents._support.errors import InputError, SensitivityError
from omo_agents.equilibrium.jacobians import (
    FiniteDifferenceJacobian,
    compute_jacobian,
    equilibrate_matrix,
    has_analytic_jacobian,
)
from omo_agents.equilibrium.monotonicity.counterexamples import CounterexampleSearch
from omo_agents.equilibrium.newton.linear_system import factor_newton_system
from omo_agents.equilibrium.scaled_residual import estimate_cost_scales
from omo_agents.equilibrium.sensitivity.differences import Differentiator
from omo_agents.games.affine import AffineGame
from omo_agents.games.base import Game
from omo_agents.sets.operators import SymmetricOperator

#: Returns T·rhs, and the part of `rhs` outside the range of the system, if that is not negligible.
type ResponseSolver = Callable[[Floats], tuple[Floats, Floats | None]]

#: A system with a smaller scaled eigenvalue than this counts as singular.
_REGULARIZATION = 1e-9
#: A constraint within this relative distance of changing its status counts as weakly active.
_DEGENERACY_TOLERANCE = 1e-7
#: The number of random faces that hold some weakly active constraints and release the others.
_MIXED_FACE_COUNT = 12


class Linearization(ABC):
    """The operators T and K at one equilibrium.

    Attributes:
        x: The equilibrium.
        lengths: The typical magnitude of each variable.
        cost_scales: The typical magnitude of each entry of F.
        is_movable: Whether each variable can change on one of the adjacent faces.
        differentiator: Takes differences at the precision of F.
    """

    x: Floats
    lengths: Floats
    cost_scales: Floats
    is_movable: Bools
    differentiator: Differentiator

    @abstractmethod
    def evaluate_problem(self, problem: Any) -> tuple[Floats, Floats]:
        """Return F(x) and the shifted point x under `problem`, a game with nearby parameters."""

    @abstractmethod
    def multiply_coupling(self, vector: Floats, is_transposed: bool = False) -> Floats:
        """Return K·`vector`, or Kᵀ·`vector`."""

    @abstractmethod
    def factor_faces(self, is_transposed: bool = False) -> list[ResponseSolver]:
        """Return T or Tᵀ. If constraints are weakly active, return one for each sampled face."""

    def is_unique(self, solvers: list[ResponseSolver]) -> bool:
        """Return True if `solvers`, from `factor_faces`, are nonsingular."""
        rhs = np.random.default_rng(0).normal(size=len(self.x)) * self.cost_scales
        return all(solve_response(rhs)[1] is None for solve_response in solvers)


class GameLinearization(Linearization):
    """The linearized normal map z − P(z) + D·F(P(z)) = 0 of a game that is not aggregative."""

    def __init__(self, game: Game, x: Floats, is_checked: bool) -> None:
        self._game, self.x = game, x
        self.differentiator = Differentiator(game.precision, is_checked)
        jacobian, cost, space = compute_jacobian(game, x), game(x), game.space
        if isinstance(jacobian, FiniteDifferenceJacobian):
            raise InputError(
                f"the sensitivity of a game with {len(x):,} variables needs its jacobian; "
                "pass jacobian= to MapGame"
            )
        scaling = equilibrate_matrix(game, x, jacobian, 6, 1e3 * game.precision)
        self._diagonal_scaling = scaling**2
        self.lengths = scaling * (
            float((np.maximum(abs(x), abs(space.centre)) / scaling).max()) or 1.0 / scaling.max()
        )
        self.cost_scales = estimate_cost_scales(game, x, self.lengths)
        self._z = x - self._diagonal_scaling * cost
        self._faces = (
            self._find_faces()
            if is_checked
            else [space.compute_projection_jacobian(self._z, space.project(self._z))]
        )
        probe = np.random.default_rng(0).normal(size=len(x))
        self.is_movable = np.any([face.multiply_vector(probe) != 0 for face in self._faces], axis=0)
        self._jacobian: Any = self._compute_accurate_jacobian(x) if is_checked else jacobian
        if is_checked and not isinstance(game, AffineGame):
            if has_analytic_jacobian(game):
                self._verify_jacobian(probe)
            self._check_regularity(probe)

    def evaluate_problem(self, problem: Any) -> tuple[Floats, Floats]:
        if not isinstance(problem, Game) or problem.space.dimension != len(self.x):
            raise SensitivityError(
                f"build_game must return games of {len(self.x)} variables for all nearby "
                f"parameters, got {problem!r:.60}"
            )
        return problem(self.x), problem.space.project(self._z)

    def multiply_coupling(self, vector: Floats, is_transposed: bool = False) -> Floats:
        jacobian = self._jacobian.T if is_transposed else self._jacobian
        return np.asarray(vector / self._diagonal_scaling - jacobian @ vector)

    def factor_faces(self, is_transposed: bool = False) -> list[ResponseSolver]:
        # D commutes with each face's projector, so transposing T only transposes the Jacobian.
        jacobian = self._jacobian.T if is_transposed else self._jacobian
        return [self._factor_face(jacobian, face) for face in self._faces]

    def _factor_face(self, jacobian: Any, face: SymmetricOperator) -> ResponseSolver:
        scaling = self._diagonal_scaling
        regularization = max(_REGULARIZATION, 10 * self._game.precision)
        solve_regularized = factor_newton_system(jacobian, face, scaling, regularization)

        def solve_response(rhs: Floats) -> tuple[Floats, Floats | None]:
            step, residual = np.zeros(len(rhs)), scaling * rhs
            rhs_norm = norm = float(np.abs(residual / self.lengths).max())
            # Iterative refinement removes the regularization, unless the system is inconsistent.
            while norm > 1e-13 * rhs_norm:
                step += solve_regularized(residual)
                response = face.multiply_vector(step)
                residual = scaling * (rhs - jacobian @ response) - step + response
                previous_norm, norm = norm, float(np.abs(residual / self.lengths).max())
                if not norm < previous_norm / 2:
                    break
            is_consistent = norm <= 100 * regularization * rhs_norm
            return face.multiply_vector(step), None if is_consistent else residual

        return solve_response

    def _find_faces(self) -> list[SymmetricOperator]:
        """Return the projection's Jacobian at z, or at points around z if it has a kink there."""
        space = self._game.space
        inward = CounterexampleSearch(self._game, seed=0).interior_point - self.x
        magnitudes = space.equalize_weights(np.abs(inward))
        tolerance = max(_DEGENERACY_TOLERANCE, 100 * self._game.precision)
        offset = tolerance * self.lengths * inward / np.where(magnitudes > 0, magnitudes, 1.0)
        *sides, middle = (
            space.compute_projection_jacobian(z, space.project(z))
            for z in (self._z + offset, self._z - offset, self._z)
        )
        probe = np.random.default_rng(0).uniform(1, 2, len(offset))
        jump = sides[0].multiply_vector(probe) - sides[1].multiply_vector(probe)
        if np.abs(jump).max() <= 1e3 * tolerance:
            return [middle]
        # One parameter may release a constraint and tighten another, which neither side shows.
        faces: dict[bytes, SymmetricOperator] = {}
        directions = np.random.default_rng(0).normal(size=(_MIXED_FACE_COUNT, len(offset)))
        for z in self._z + tolerance * self.lengths * directions:
            sides.append(space.compute_projection_jacobian(z, space.project(z)))
        for face in sides:
            faces.setdefault(face.multiply_vector(probe).round(4).tobytes(), face)
        return list(faces.values())

    def _compute_accurate_jacobian(self, x: Floats) -> Any:
        game = self._game
        if has_analytic_jacobian(game):
            return compute_jacobian(game, x)

        value = self._evaluate_scaled_map(x)
        columns = [
            self.differentiator.compute_partial(
                self._evaluate_scaled_map,
                x,
                value,
                index,
                length,
                f"the derivative of F in x[{index}]",
            )
            for index, length in enumerate(self.lengths)
        ]
        return self.cost_scales[:, None] * np.column_stack(columns)

    def _evaluate_scaled_map(self, x: Floats) -> Floats:
        return self._game(x) / self.cost_scales

    def _verify_jacobian(self, probe: Floats) -> None:
        """Raise if the game's own Jacobian is wrong, or is one side of a kink."""
        direction = self.lengths * self._faces[0].multiply_vector(probe) / np.abs(probe).max()
        expected = self._jacobian @ direction / self.cost_scales
        self.differentiator.verify_derivative(
            self._evaluate_scaled_map, self.x, direction, expected, "F", "the game's jacobian"
        )

    def _check_regularity(self, probe: Floats) -> None:
        """Raise if one more Newton step changes the derivative, as at a multiple root of F."""
        solve_response, project = self.factor_faces()[0], self._game.space.project
        newton_step = solve_response((project(self._z) - self.x) / self._diagonal_scaling)[0]
        direction, remainder = solve_response(probe * self.cost_scales)
        if (
            remainder is not None
            or np.abs(newton_step / self.lengths).max() < 100 * self._game.precision
        ):
            return
        point = project(self.x + newton_step)
        with np.errstate(all="ignore"):
            if not np.isfinite(self._game(point)).all():
                return  # The projection rounded a tiny entry of a logit equilibrium to zero.
        jacobian = self._compute_accurate_jacobian(point)
        change = solve_response(jacobian @ direction - self._jacobian @ direction)[0]
        if not np.abs(change / self.lengths).max() <= 1e-2 * np.abs(direction / self.lengths).max():
            raise SensitivityError(
                "the equilibrium is not differentiable: the Jacobian of F is singular there"
            )
