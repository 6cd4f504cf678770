"""Fits bundles, gates them, and records who promoted them."""
