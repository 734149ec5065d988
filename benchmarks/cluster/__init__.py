"""farm on several hosts: python -m benchmarks.cluster"""
