"""The eight basic pipelines, unedited, through the command, on every kind of processor."""

import re
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[2] / "benchmarks" / "pipelines"
EIGHT = ["blur", "conv_relu", "harris", "hist_eq", "iir_blur", "matmul", "sobel_u8", "unsharp"]
INTEGER = {"blur", "hist_eq", "sobel_u8"}
_NEON = r"\b(add|fadd|fmla|fmul)\s+v\d+\.(16b|8h|4s)"
_HVX = r"\bv\d+(:\d+)?\.u?[bhw] \+?= v(add|mpy|mpa)"
# Arithmetic on whole vector registers.
MAIN_TARGETS = {
    "x86-64-linux-avx2": r"\bv(padd|addp|fmadd|mulp)\w+\s.*%ymm",
    "aarch64-linux-gnu": _NEON,
    "arm-32-linux": r"\bv(add|mla|mul)\.\w+\s+q\d+",
    "wasm32-wasi": r"\b(i8x16|i16x8|i32x4|f32x4)\.(add|mul)",
    "hexagon-32-noos-hvx": _HVX,
}
VARIANTS = {
    "x86-64-linux": r"\b(padd|addp)\w+\s.*%xmm",
    "x86-64-linux-sse41": r"\b(padd|addp)\w+\s.*%xmm",
    "x86-64-linux-avx": r"\bv(padd\w+\s.*%xmm|addps\s.*%ymm)",
    "x86-64-linux-avx512_skylake": r"\bv(padd|addp|fmadd)\w+\s.*%zmm",
    "hexagon-32-noos-hvx-hvx_v66": _HVX,
}
TARGETS = {name: MAIN_TARGETS | (VARIANTS if name in ("blur", "harris") else {}) for name in EIGHT}


@pytest.fixture(scope="module")
def built(new_workspace, qemu):
    workspace = new_workspace()
    workspace.manifest(*({"source": str(FOLDER / f"{name}.py"), "targets": list(TARGETS[name])} for name in EIGHT))
    return workspace.folder / "farm-out", workspace.build(status=None)


@pytest.mark.parametrize(("name", "target"), [(name, target) for name in EIGHT for target in TARGETS[name]])
def test_matches_the_reference_in_vector_code(built, name, target):
    output, jobs = built
    job = jobs[name, target]
    assert job["error"] is None
    if name in INTEGER or "hexagon" not in target:
        assert re.search(TARGETS[name][target], (output / target / f"{name}.s").read_text())
    if "avx512" in target and job["check"]["status"] == "skipped":
        pytest.skip(job["check"]["reason"])
    assert job["check"]["status"] == "passed"
