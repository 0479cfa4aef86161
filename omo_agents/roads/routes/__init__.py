"""Explicit routes: storage, pricing and equilibration."""
