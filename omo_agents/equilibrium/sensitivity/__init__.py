"""Derivatives of equilibria with respect to parameters, and the design of games."""
