"""Estimates the cycles of a call on a named core, with no such core at hand. Start at `estimate`."""
