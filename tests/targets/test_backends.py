import hashlib
import os
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from farm import hl
from farm.compiler.errors import HalideError
from farm.library.functions import check_name
from farm.plugins.contracts import BufferArgument
from farm.plugins.discovery import backend_for, backends, runner_for
from farm.plugins.target_names import parse_target

FAMILIES = ["x86-64-linux-avx2", "arm-64-linux", "arm-32-linux", "wasm32-wasi", "hexagon-32-noos-hvx"]


def is_apple(target):
    return parse_target(target).os in ("osx", "ios")


@pytest.mark.parametrize(
    ("target", "named"),
    [
        *(("arm-64-windows", "windows"), ("x86-64-fuchsia", "fuchsia"), ("x86-32-linux", "32-bit")),
        *(("x86-64-linux-vulkan", "vulkan"), ("x86-64-linux-hvx", "hvx"), ("arm-64-linux-sve2", "sve2")),
        *(("arm-64-linux-tune_znver4", "tune_znver4"), ("arm-32-linux-large_buffers", "large_buffers")),
        *(("arm-64-linux-vector_bits_256", "vector_bits_256"), ("wasm-32-wasmrt-webgpu", "webgpu")),
        *(("arm-32-osx", "osx"), ("arm-64-linux-simulator", "simulator"), ("arm-32-linux-armv7s", "armv7s")),
        *(("arm-64-ios-hvx", "hvx needs Linux or Android"), ("hexagon-32-noos", "hvx")),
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
        *(example for backend in backends().values() for example in backend.examples() if not is_apple(example)),
        *("host-user_context-no_runtime", "x86-64-android", "x86_64-linux-musl", "arm-linux-musleabihf"),
        *("x86-64-linux-fma-tune_k8_sse3", "arm-64-linux-arm_dot_prod-arm_fp16-armv82a", "arm-32-linux-no_neon"),
        *("wasm-32-wasmrt-wasm_mvponly", "wasm-32-wasmrt-wasm_bulk_memory", "hexagon-32-noos-hvx-hvx_v68"),
        "x86-64-windows-sse41",
    ],
)
def test_each_kind_of_target_builds_answers_a_query_and_runs(build, check, scale, capfd, target):
    library = build(scale, target, "scale")
    assert capfd.readouterr().err == ""  # where LLVM mentions a feature or processor that it does not know
    src, dst = np.random.default_rng(0).integers(0, 256, (5, 20), np.uint8), np.empty((5, 19), np.int32)
    check(library, [src, -7, True], [dst])
    arguments = [BufferArgument(src[:1, :1], (0, 0)), 1, False, BufferArgument(dst, (-2, 3))]
    with closing(runner_for(library.target).open_session(library)) as session:
        assert session.query(arguments) == [((-2, 20), (3, 5)), ((-2, 19), (3, 5))]


def test_the_bytes_depend_on_neither_directory_nor_cache(tmp_path, load, build):
    script = """
import hashlib, sys
from farm.hl.generators.loading import instantiate, load_generators
from farm.library.build import build_library
from farm.library.options import options_for
from farm.plugins.target_names import parse_target
for spec in map(parse_target, sys.argv[2:]):
    frozen = instantiate(load_generators(sys.argv[1])["blur"], spec, {})
    for artifact in build_library(frozen.algorithm, frozen.schedule, spec, options_for(spec, "blur")).artifacts:
        print(hashlib.sha256(artifact.contents).hexdigest())
"""
    pipeline, targets = load("blur"), [*FAMILIES, "arm-64-osx", "x86-64-windows"]
    command = [sys.executable, "-c", script, pipeline["__file__"], *reversed(targets)]
    environment = os.environ | {"FARM_CACHE": str(tmp_path / "cache"), "TMPDIR": str(tmp_path), "PYTHONHASHSEED": "7"}
    elsewhere = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).split()
    libraries = [build(pipeline["blur"], target, "blur") for target in reversed(targets)]
    assert elsewhere == [hashlib.sha256(a.contents).hexdigest() for library in libraries for a in library.artifacts]


def test_strict_float_keeps_denormals_on_armv7(build, need):
    @hl.generator(name="tiny")
    class Tiny:
        src = hl.InputBuffer(hl.Float(32), 1)
        dst = hl.OutputBuffer(hl.Float(32), 1)

        def generate(self):
            x = hl.Var("x")
            a, b = self.src[x], self.src[x + 1]
            self.dst[x] = hl.select(a < b, hl.max(a * 0.5, b - a) + a, 1.0)
            self.dst.vectorize(x, 8)

    library = build(Tiny, "arm-32-linux-strict_float", "tiny")
    need(not (runner := runner_for(library.target)).missing(library.target), "qemu-user")
    src = np.random.default_rng(0).integers(1, 1 << 20, 33, np.uint32).view(np.float32)
    result = runner.run(library, [BufferArgument(src, (0,)), BufferArgument(np.empty(32, np.float32), (0,))])
    a, b = src[:-1], src[1:]
    np.testing.assert_array_equal(result.outputs[0], np.where(a < b, np.maximum(a * np.float32(0.5), b - a) + a, 1))
