"""Benchmarks: `compare` times Weir beside its peers, and `scaling` two devices against one."""
