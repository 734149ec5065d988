"""NVIDIA's GPUs, from Maxwell on. The driver compiles the PTX for the card at hand."""

from __future__ import annotations

from pathlib import Path

from farm.compiler.machine import Gpu
from farm.plugins.features import refusal
from farm.plugins.target_spec import TargetSpec

# The KiB of shared memory that a block may ask for. The code is the same for all.
_SHARED_KIB = {
    f"cuda_capability_{level}": kib for level, kib in ((50, 48), (61, 48), (70, 96), (75, 64), (80, 163), (86, 99))
}


class CudaDevice:
    features = frozenset(_SHARED_KIB)
    artifact = ("ptx", ".ptx")
    runtime = Path(__file__).with_name("runtime.c")
    examples = ("host-cuda",)

    def gpu(self, target: TargetSpec) -> Gpu:
        from farm.targets.cuda.ptx import write_kernels

        if target.bits != 64:
            raise refusal(target, "cuda needs a 64-bit processor.")
        kib = min((_SHARED_KIB[name] for name in target.features & self.features), default=48)
        return Gpu("cuda", write_kernels, shared_bytes=kib << 10)


device = CudaDevice()
