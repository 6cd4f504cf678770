from reliax.feeds.rules import Expected, validate

__all__ = ["Expected", "validate"]
