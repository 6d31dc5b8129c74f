"""Counts what GPU kernels cost, with no GPU. `__main__.py` is the report."""
