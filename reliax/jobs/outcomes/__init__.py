"""Loads outcomes and checks the claims against them."""

from reliax.jobs.outcomes.check import OutcomeResult, check_outcomes

__all__ = ["OutcomeResult", "check_outcomes"]
