import hashlib
import re
import subprocess
import sys

import numpy as np
import pytest

from farm import hl
from farm.compiler.compile import compile_to_llvm
from farm.compiler.errors import HalideError
from farm.compiler.ir.expr import Op
from farm.compiler.reference import storage_dtype
from farm.hl.freeze import freeze
from farm.plugins.contracts import BufferArgument
from farm.plugins.discovery import backend_for, backends, runner_for
from farm.plugins.library import build_library, check_name, options_for
from farm.plugins.runners.arguments import artifact
from farm.plugins.target_names import parse_target

FAMILIES = ["x86-64-linux-avx2", "arm-64-linux", "arm-32-linux", "wasm32-wasi", "hexagon-32-noos-hvx"]


@pytest.mark.parametrize(
    ("target", "named"),
    [
        *(("x86-64-windows", "windows"), ("arm64-apple-ios14.0", "ios"), ("x86-32-linux", "32-bit")),
        *(("x86-64-linux-cuda", "cuda"), ("x86-64-linux-hvx", "hvx"), ("arm-64-linux-sve2", "sve2")),
        *(("arm-64-linux-tune_znver4", "tune_znver4"), ("arm-32-linux-large_buffers", "large_buffers")),
        *(("arm-64-linux-vector_bits_256", "vector_bits_256"), ("wasm-32-wasmrt-wasm_threads", "wasm_threads")),
        *(("hexagon-32-qurt-hvx", "qurt"), ("hexagon-32-noos", "hvx")),
    ],
)
def test_what_cannot_be_built_is_refused_by_name(target, named):
    spec = parse_target(target)
    with pytest.raises(HalideError, match=f"Cannot build for .*: .*{named}"):
        backend_for(spec).machine(spec)


@pytest.mark.parametrize("name", ["two words", "3d", "int", "free", "expf", 'a"b'])
def test_a_name_that_c_cannot_take_is_refused(name):
    with pytest.raises(HalideError, match="cannot name"):
        check_name(name)


@pytest.mark.parametrize(
    "target",
    [
        *(example for backend in backends().values() for example in backend.examples()),
        *("host-user_context-no_runtime", "x86-64-android", "x86_64-linux-musl", "arm-linux-musleabihf"),
        *("x86-64-linux-fma-tune_k8_sse3", "arm-64-linux-arm_dot_prod-arm_fp16-armv82a", "arm-32-linux-no_neon"),
        *("wasm-32-wasmrt-wasm_mvponly", "wasm-32-wasmrt-wasm_bulk_memory", "hexagon-32-noos-hvx-hvx_v68"),
    ],
)
def test_each_kind_of_target_builds_answers_a_query_and_runs(build, check, scale, capfd, target):
    library = build(scale, target, "scale")
    assert capfd.readouterr().err == ""  # where LLVM mentions a feature or processor that it does not know
    src, dst = np.random.default_rng(0).integers(0, 256, (5, 20), np.uint8), np.empty((5, 19), np.int32)
    check(library, [src, -7, True], [dst])
    arguments = [BufferArgument(src[:1, :1], (0, 0)), 1, False, BufferArgument(dst, (-2, 3))]
    assert runner_for(library.target).query(library, arguments) == [((-2, 20), (3, 5)), ((-2, 19), (3, 5))]


def test_the_bytes_depend_on_neither_directory_nor_cache(tmp_path, load, build):
    script = """
import hashlib, sys
from farm.hl.drivers.loading import instantiate, load_generators
from farm.plugins.library import build_library, options_for
from farm.plugins.target_names import parse_target
for spec in map(parse_target, sys.argv[2:]):
    frozen = instantiate(load_generators(sys.argv[1])["blur"], spec, {})
    for artifact in build_library(frozen.algorithm, frozen.schedule, spec, options_for(spec, "blur")).artifacts:
        print(hashlib.sha256(artifact.contents).hexdigest())
"""
    pipeline = load("blur")
    command = [sys.executable, "-c", script, pipeline["__file__"], *reversed(FAMILIES)]
    environment = {"FARM_CACHE": str(tmp_path / "cache"), "TMPDIR": str(tmp_path), "PYTHONHASHSEED": "7"}
    elsewhere = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).split()
    libraries = [build(pipeline["blur"], target, "blur") for target in reversed(FAMILIES)]
    assert elsewhere == [hashlib.sha256(a.contents).hexdigest() for library in libraries for a in library.artifacts]


def written(row, a, b):
    """The operation of a row of an instruction table, as a user would write it."""
    result = hl.Type(hl.TypeCode(int(row.result.code)), row.result.bits, 1)
    if row.op is Op.SATURATING_CAST:
        return hl.saturating_cast(result, a)
    if row.op is Op.MUL_HIGH:
        return hl.cast(result, hl.widening_mul(a, b) >> row.result.bits)
    return getattr(hl, row.op.name.lower())(a, b)


@pytest.mark.parametrize("target", [*FAMILIES, "x86-64-linux-avx512_skylake"])
def test_every_row_of_the_instruction_table_is_selected_and_right(check, target):
    spec = parse_target(target)
    machine = backend_for(spec).machine(spec)
    if not machine.instructions:
        pytest.skip("this target has no table")
    x, rng = hl.Var("x"), np.random.default_rng(0)
    parameters, inputs, outputs = {}, [], []
    for i, row in enumerate(machine.instructions):
        source = row.operands[0]
        if source not in parameters:
            parameters[source] = hl.ImageParam(hl.Type(hl.TypeCode(int(source.code)), source.bits, 1), 2, str(source))
            values = rng.integers(source.min, source.max, (2, 512), storage_dtype(source), endpoint=True)
            values[:, 256:] >>= source.bits // 2 - 1
            values[:, :4] = [[source.min, source.max] * 2, [source.min] * 2 + [source.max] * 2]
            inputs.append(values)
        outputs.append(hl.Func(f"row{i}"))
        outputs[i][x] = written(row, parameters[source][x, 0], parameters[source][x, 1])
        outputs[i].bound(x, 0, 512).vectorize(x, row.lanes)
    frozen, options = freeze(outputs, list(parameters.values()), hl.Target(target)), options_for(spec, "rows")
    text = compile_to_llvm(frozen.algorithm, frozen.schedule, machine, options).llvm
    library = build_library(frozen.algorithm, frozen.schedule, spec, options)
    for row in machine.instructions:
        assert re.search(f'call .*@"?{re.escape(row.intrinsic)}"?\\(', text), row
        assert row.expect in artifact(library, "assembly").decode(), row
    check(library, inputs, [np.empty(512, storage_dtype(row.result)) for row in machine.instructions])
