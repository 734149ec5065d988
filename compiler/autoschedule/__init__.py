"""Writes a schedule from the algorithm, its estimates and a model of the machine, without running anything."""
