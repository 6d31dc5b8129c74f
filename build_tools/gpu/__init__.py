"""The GPU check: tests and times Weir on a machine with real GPUs."""
