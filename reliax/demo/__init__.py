"""`reliax demo`: a simulated lender, run through the real DAGs."""
