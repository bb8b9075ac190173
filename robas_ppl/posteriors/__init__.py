"""From a model and its data to posterior draws, and from draws to scenarios."""
