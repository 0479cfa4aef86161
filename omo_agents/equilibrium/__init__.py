"""Reference equilibria, and the check that a game is monotone."""
