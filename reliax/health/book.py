from reliax.outcomes.book import NOT_DUE, complete_labels

__all__ = ["NOT_DUE", "complete_labels"]
