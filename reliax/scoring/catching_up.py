from reliax.scoring.daily import asked_days, missed_days, score_up_to

__all__ = ["asked_days", "missed_days", "score_up_to"]
