"""Turns a manifest into checked libraries: jobs, the cache, executors and the report.

The driver's modules import nothing heavy, which is what keeps a cached build quick. The compiler, NumPy and
generators load only in `worker` and what it imports, inside a `sandbox` child.
"""
