"""Runs work over a dataset: the memory budget, engines, resuming and progress."""
