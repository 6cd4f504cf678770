"""Gone: see `commit`."""
