"""Loads outcomes, and checks the claims against them."""
