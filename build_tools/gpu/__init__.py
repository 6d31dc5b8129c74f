"""Checks and times Weir on a machine with real GPUs."""
