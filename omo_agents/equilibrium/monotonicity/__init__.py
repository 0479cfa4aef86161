"""Proofs and refutations of monotonicity."""
