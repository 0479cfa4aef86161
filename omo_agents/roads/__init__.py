"""Road networks: their costs, files, shortest routes and games."""
