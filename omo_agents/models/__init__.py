"""The mathematics of the built-in markets, classic games and matrix games."""
