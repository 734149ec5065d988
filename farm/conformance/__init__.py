"""Tests that any plugin should pass. Inherit one in a pytest or unittest class, and set its attributes."""

from farm.conformance.packages import PackagerChecks, PublisherChecks
from farm.conformance.targets import BackendChecks, RunnerChecks

__all__ = ["BackendChecks", "PackagerChecks", "PublisherChecks", "RunnerChecks"]
