"""Scenarios by name or file, experiment files, and sweeps."""
