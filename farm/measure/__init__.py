"""Times and profiles a pipeline without being told its sizes."""

from farm.measure.api import bench, profile
from farm.measure.benchmark import Benchmark, Executed
from farm.measure.profiles import FuncProfile, Profile

__all__ = ["Benchmark", "Executed", "FuncProfile", "Profile", "bench", "profile"]
