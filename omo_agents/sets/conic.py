"""Minimization over a set in conic form, by Clarabel followed by Newton refinement.

An interior-point solution on a curved set is accurate to about 1e-5. Refinement reaches rounding.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dgetrf, dgetrs
from scipy.sparse.linalg import splu

from omo_agents._support.arrays import Floats, Ints
from omo_agents.sets.cones import Cones

_MAX_DENSE_SIZE = 250
#: Auxiliary variables and multipliers need not be unique.
_DAMPING = 1e-10


class ConicSolution(NamedTuple):
    x: Floats
    status: str  # Clarabel's
    error: float  # in the optimality conditions, relative to their terms
    #: Maps a decrease of the linear cost to the first-order change of `x`.
    apply_sensitivity: Callable[[Floats], Floats]


class ConicForm:
    """The x for which some v with v[columns] = x has bound − matrix @ v in `cones`.

    It contains only arrays, so it can be pickled and used without CVXPY.
    """

    def __init__(self, matrix: Any, bound: Floats, cones: Cones, columns: Ints) -> None:
        self.matrix, self.bound, self.cones = sparse.csc_array(matrix), bound, cones
        self.columns = columns
        self._size = size = self.matrix.shape[1]
        self._is_primary = np.isin(np.arange(size), columns) * 1.0
        self._unit_hessian = sparse.csc_array(sparse.diags_array(self._is_primary))
        self._is_dense = size + len(bound) <= _MAX_DENSE_SIZE
        self._rows = self.matrix.toarray() if self._is_dense else self.matrix.tocsr()
        self._curved_cones = cones.list_curved_cones()

    def minimize_quadratic(self, weight: float, cost: Floats, length: float = 1.0) -> ConicSolution:
        """Minimize weight·‖u‖²/2 + ⟨cost, u⟩, where u = x / length."""
        import clarabel

        linear, bound = np.zeros(self._size), self.bound / length
        linear[self.columns] = cost
        settings = clarabel.DefaultSettings()
        settings.verbose, settings.max_threads = False, 1
        hessian = self._unit_hessian if weight == 1 else weight * self._unit_hessian
        # A new solver each time, so that no result depends on an earlier one.
        result = clarabel.DefaultSolver(
            hessian, linear, self.matrix, bound, self.cones.to_clarabel(), settings
        ).solve()
        v, status = np.array(result.x), str(result.status)
        if "Infeasible" in status or not np.isfinite(v).all():
            return ConicSolution(v[self.columns], status, np.inf, np.zeros_like)
        with np.errstate(all="ignore"):
            solution = self._refine_solution(
                weight, linear, bound, v, np.subtract(result.s, result.z)
            )
        return solution._replace(x=length * solution.x, status=status)

    def _refine_solution(
        self, weight: float, linear: Floats, bound: Floats, v: Floats, w: Floats
    ) -> ConicSolution:
        """Run Newton's method, where `w` encodes the slack P(w) and the multipliers P(w) − w."""
        size, hessian, best = self._size, weight * self._is_primary, (np.inf, v, w)
        # With zero cost the solution may be zero, so the residuals are measured absolutely.
        cost_scale, min_scale = (abs(linear).max(), 1e-300) if linear.any() else (1.0, 1.0)
        for iteration in range(12):
            slack, derivative = self._project_onto_cones(w)
            dual_residual = hessian * v + linear + (slack - w) @ self._rows
            primal_residual = self._rows @ v + slack - bound
            primal_scale = max(abs(v).max(), abs(w).max(), min_scale)
            dual_scale = max(cost_scale, abs(hessian * v).max())
            error = float(
                max(
                    abs(dual_residual).max() / dual_scale, abs(primal_residual).max() / primal_scale
                )
            )
            if error < best[0]:
                best = error, v, w
            elif best[0] < 1e-14:
                break
            if not 1e-15 < error < np.inf:
                break
            # Less damping separates nearly coincident bounds when the solution is large.
            damping = _DAMPING / 1e4 if iteration >= 6 else _DAMPING
            step = self._factorize_newton_system(hessian, derivative, damping)(
                np.concatenate([dual_residual, primal_residual])
            )
            v, w = v - step[:size], w - step[size:]
        error, v, w = best
        solvers: list[Callable[[Floats], Floats]] = []

        def apply_sensitivity(cost_decrease: Floats) -> Floats:
            if not solvers:
                solvers.append(
                    self._factorize_newton_system(hessian, self._project_onto_cones(w)[1], _DAMPING)
                )
            rhs = np.zeros(size + len(w))
            rhs[self.columns] = cost_decrease
            return solvers[0](rhs)[self.columns]

        return ConicSolution(v[self.columns], "", error, apply_sensitivity)

    def _project_onto_cones(self, w: Floats) -> tuple[Floats, Any]:
        """Return the projection of `w` onto the cones, and its derivative."""
        slack = np.maximum(w, 0)
        slack[: self.cones.zero] = 0
        derivative = np.diag(1.0 * (slack > 0)) if self._is_dense else None
        blocks = []
        for rows, project in self._curved_cones:
            slack[rows], block = project(w[rows])
            blocks.append(block)
            if derivative is not None:
                derivative[rows, rows] = block
        if derivative is None:
            polyhedral_block = sparse.diags_array(
                1.0 * (slack[: self.cones.zero + self.cones.nonnegative] > 0)
            )
            return slack, sparse.block_diag([polyhedral_block, *blocks], format="csr")
        return slack, derivative

    def _factorize_newton_system(
        self, hessian: Floats, derivative: Any, damping: float
    ) -> Callable[[Floats], Floats]:
        size, rows = self._size, self._rows
        diagonal = np.concatenate(
            [np.where(hessian > 0, hessian, damping), np.full(len(self.bound), damping)]
        )
        coupling = (derivative @ rows - rows).T
        if not self._is_dense:
            system = sparse.block_array([[None, coupling], [rows, derivative]])
            return splu(sparse.csc_array(system + sparse.diags_array(diagonal))).solve  # type: ignore[no-any-return]
        system = np.diag(diagonal)
        system[:size, size:], system[size:, :size] = coupling, rows
        system[size:, size:] += derivative
        factors, pivots, _ = dgetrf(system)
        return lambda rhs: np.asarray(dgetrs(factors, pivots, rhs)[0])
