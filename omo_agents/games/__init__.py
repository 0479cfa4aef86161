"""Games: named players, a strategy set for each, and the map F."""
