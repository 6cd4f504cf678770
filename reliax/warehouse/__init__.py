"""The schema, its migrations and all of the SQL."""
