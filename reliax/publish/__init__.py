"""Keeps Delta tables in the lender's lakehouse up to date."""
