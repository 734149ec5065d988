"""Fits the cost model's constants to timings."""
