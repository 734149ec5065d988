"""Halide's Python API, release 21: `from farm import hl`."""

# ruff: noqa: F403, I001
from farm.compiler.errors import HalideError as HalideError
from farm.hl.language import *
from farm.hl.drivers import *
