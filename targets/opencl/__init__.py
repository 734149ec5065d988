"""OpenCL 1.2, which reaches most GPUs, those of phones included."""

from __future__ import annotations

from pathlib import Path

from farm.compiler.machine import Gpu
from farm.plugins.target_spec import TargetSpec


class OpenClDevice:
    # Kernels ask for an extension when they need it, so these change nothing.
    features = frozenset(("cl_doubles", "cl_half", "cl_atomics64"))
    artifact = ("opencl", ".cl")
    runtime = Path(__file__).with_name("runtime.c")
    examples = ("host-opencl", "arm-64-android-opencl")

    def gpu(self, target: TargetSpec) -> Gpu:
        from farm.targets.opencl.source import write_kernels

        return Gpu("opencl", write_kernels, shared_bytes=64 << 10)


device = OpenClDevice()
