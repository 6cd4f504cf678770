from reliax.scoring.shards import clear

__all__ = ["clear"]
