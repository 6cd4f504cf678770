"""`reliax demo`: the story of a simulated lender, as the four DAGs see it."""
