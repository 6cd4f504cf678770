"""From parsed decisions to evidence records: measuring, routing, hashing and wording."""
