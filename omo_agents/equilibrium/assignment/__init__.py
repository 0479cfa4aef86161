"""Traffic assignment: equilibria of road networks."""
