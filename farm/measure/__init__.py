"""Times a pipeline without being told its sizes."""

from farm.measure.api import bench
from farm.measure.benchmark import Benchmark, Executed

__all__ = ["Benchmark", "Executed", "bench"]
