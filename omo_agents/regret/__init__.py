"""Regret: the tracker that accumulates a run, the comparators, the bounds and the verdict."""
