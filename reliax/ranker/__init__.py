"""The work-queue ranker: it orders accounts for a team of limited capacity, and says why."""
