"""The weekly check: which fields moved, and by how much."""
