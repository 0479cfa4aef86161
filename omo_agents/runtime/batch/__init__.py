"""Batches: many replicas of a run, stacked as additional players."""
