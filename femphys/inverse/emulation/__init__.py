"""Posteriors of a model that is too dear to run at every point."""
