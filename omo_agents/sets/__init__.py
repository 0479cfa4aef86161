"""Strategy sets: convex sets, each with the geometry that learners move in."""
