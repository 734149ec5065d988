"""Computes an Algorithm with NumPy. It reads no schedule and shares no lowering with the compiler."""

from farm.compiler.reference.conversions import storage_dtype
from farm.compiler.reference.evaluator import evaluate
from farm.compiler.reference.operations import NotEvaluable

__all__ = ["NotEvaluable", "evaluate", "storage_dtype"]
