import re

import numpy as np
import pytest

from farm.plugins.runners.arguments import artifact

EIGHT = ["blur", "conv_relu", "harris", "hist_eq", "iir_blur", "matmul", "sobel_u8", "unsharp"]
INTEGER = {"blur", "hist_eq", "sobel_u8"}
# Arithmetic on whole vector registers.
VECTOR_CODE = {
    "x86-64-linux-avx2": r"\bv(padd|addp|fmadd|mulp)\w+\s.*%ymm",
    "arm-64-linux": r"\b(add|fadd|fmla|fmul)\s+v\d+\.(16b|8h|4s)",
    "arm-32-linux": r"\bv(add|mla|mul)\.\w+\s+q\d+",
    "wasm-32-wasmrt-wasm_simd128": r"\b(i8x16|i16x8|i32x4|f32x4)\.(add|mul)",
    "hexagon-32-noos-hvx": r"\bv\d+(:\d+)?\.u?[bhw] = vadd",
    "x86-64-linux": r"\b(padd|addp)\w+\s.*%xmm",
    "x86-64-linux-sse41": r"\b(padd|addp)\w+\s.*%xmm",
    "x86-64-linux-avx": r"\bv(padd\w+\s.*%xmm|addps\s.*%ymm)",
    "x86-64-linux-avx512_skylake": r"\bv(padd|addp|fmadd)\w+\s.*%zmm",
    "aarch64-linux-android": r"\b(add|fadd|fmla)\s+v\d+\.(8h|4s)",
    "hexagon-32-noos-hvx-hvx_v66": r"\bv\d+(:\d+)?\.u?[bhw] = vadd",
}
MAIN_TARGETS, VARIANTS = list(VECTOR_CODE)[:5], list(VECTOR_CODE)[5:]


@pytest.mark.parametrize(
    ("target", "name"),
    [(target, name) for target in MAIN_TARGETS for name in EIGHT]
    + [(target, name) for target in VARIANTS for name in ("blur", "harris")],
)
def test_matches_the_reference_in_vector_code(load, build, check, target, name):
    pipeline = load(name)
    library = build(pipeline[name], target, name)
    if name in INTEGER or "hexagon" not in target:
        assert re.search(VECTOR_CODE[target], artifact(library, "assembly").decode())
    check(library, *pipeline["example"](np.random.default_rng(0), 0.001))
