"""Newton, interior-point and convex-programming solvers for variational inequalities."""
