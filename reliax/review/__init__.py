"""Gate mode's queue, and what reviewers decided."""
