"""Drafts a monitor file, and tries it."""
