"""One day, from the feed to the chain. `daily.py` is the place to start."""
