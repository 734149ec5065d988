import subprocess
import sys

import pytest

from farm import hl
from farm.plugins.discovery import backend_for
from farm.plugins.target_names import parse_target

SETUP = """
x, y, z, w, tx, ty, s = hl.vars("x y z w tx ty s")
f, g = hl.funcs("f g")
r, p = hl.RDom([(0, 8)], "r"), hl.Param(hl.Int(32), "p", 1)
"""
PAIR = "f[x, y] = x + y; g[x, y] = f[x, y] + f[x + p, y + 1]; "
FIXED = "f[x, y] = x + y; g[x, y] = f[x, y] + f[x + 1, y + 1]; "
TILED = FIXED + "g.gpu_tile(x, y, tx, ty, 8, 8); "

MISTAKES = {
    FIXED + "g.gpu_threads(x)": "gpu_thread loop x of g is not inside a loop over blocks",
    FIXED + "g.gpu_blocks(x).gpu_threads(y)": "gpu_thread loop y of g is not inside a loop over blocks",
    FIXED + "g.split(y, y, ty, 4).gpu_blocks(x, y).gpu_threads(ty)": "loop x of g lies inside the gpu_thread loop ty",
    FIXED + "g.split(y, y, s, 4).gpu_blocks(x, y)": "loop x of g lies inside the serial loop s of g",
    "g[x, y, z, w] = x; g.gpu_blocks(x, y, z).gpu_blocks(w)": "g has 4 loops over blocks",
    TILED + "f.compute_at(g, x).gpu_tile(x, s, 2)": "loop x of f lies inside the gpu_block loop x of g",
    TILED + "f.compute_at(g, y)": "parted from the gpu_block loop y of g by f",
    TILED + "f.compute_at(g, x).parallel(y)": "parallel loop y of f lies inside the gpu_block loop",
    TILED + "f.store_root().compute_at(g, tx)": "within the gpu_thread loop g.tx, which is a race condition",
    TILED + "f.compute_root().store_in(hl.MemoryType.GPUShared)": "f is stored in GPUShared, but not within",
    TILED + "f.compute_at(g, x).memoize()": "f uses memoize",
    TILED + "g.trace_stores()": "uses tracing",
    TILED + "f.gpu_threads(x)": "f is inlined, so it has no loop x to make gpu_thread",
    FIXED + "g.gpu_tile(x, y, tx, ty, 64, 32)": "a block has 2,048 threads, past .* limit of 1,024",
    FIXED + "g.tile(x, y, tx, ty, 200, 100).gpu_blocks(x, y); f.compute_at(g, x).gpu_threads(y)": (
        "81,204 bytes of shared memory"
    ),
    FIXED + "g.gpu_blocks(y, hl.DeviceAPI.Metal)": "GPU loops on DeviceAPI.Metal are not supported",
    "g[x] = hl.print(x); g.gpu_tile(x, tx, 8)": "g uses print",
    "g[x] = hl.require(x < p, x); g.gpu_tile(x, tx, 8)": "g uses require",
    "g[x] = 0; g[0] += r; g.update().gpu_blocks(r)": "cannot be gpu_block: its iterations may touch the same points",
    "g[x] = (0, 0); g[0] = (g[0][0] + r, g[0][1] + 1); g.update().atomic().gpu_blocks(r)": "atomic update of a Tuple",
}


def made(program):
    names = {"hl": hl}
    exec(compile(SETUP + program.replace("; ", "\n"), "mine.py", "exec"), names)
    return names


@pytest.mark.parametrize("target", ["host-cuda", "host-opencl"])
@pytest.mark.parametrize(("program", "words"), MISTAKES.items(), ids=MISTAKES.values())
def test_a_schedule_that_no_gpu_can_run_names_its_line_and_cause(program, words, target):
    with pytest.raises(hl.HalideError, match=f"(?s)^mine.py:\\d+: .*{words}"):
        made(program)["g"].compile_jit(hl.Target(target))


@pytest.mark.parametrize(("device", "target"), [("Default_GPU", "host"), ("CUDA", "host-opencl")])
def test_the_target_must_have_the_gpu(device, target):
    with pytest.raises(hl.HalideError, match=f"mine.py:8: Schedule for Func g requires <{device}>.* Add cuda"):
        made(FIXED + f"pass; g.gpu_blocks(y, hl.DeviceAPI.{device})")["g"].compile_jit(hl.Target(target))


def test_a_capability_allows_more_shared_memory(cuda):
    names = made(FIXED + "g.tile(x, y, tx, ty, 127, 99).gpu_blocks(x, y).gpu_threads(ty); f.compute_at(g, x)")
    with pytest.raises(hl.HalideError, match="past cuda's limit of 49,152"):
        names["g"].compile_jit(cuda.target)
    assert names["g"].realize([127, 99], hl.Target("host-cuda-cuda_capability_75"))[5, 7] == 26


@pytest.mark.parametrize(
    ("threads", "value", "words"),
    [
        (".gpu_threads(x)", 2000, "a block of g has 20.. threads, and .* allows it 1024"),
        (".gpu_threads(y)", 9_000_000, "a block of g needs 324000.* bytes of shared memory, and .* has"),
        (".gpu_threads(y).bound_extent(x, 16)", 9, "Bounds given for x in f"),
    ],
)
def test_what_depends_on_a_parameter_is_checked_at_each_call(gpu, threads, value, words):
    names = made(PAIR + "g.gpu_tile(x, y, tx, ty, 8, 8); f.compute_at(g, x)" + threads)
    names["p"].set(value)
    with pytest.raises(hl.HalideError, match=words):
        names["g"].realize([16, 16], gpu)
    names["p"].set(2)
    assert names["g"].realize([16, 16], gpu)[3, 4] == 17


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("x86-64-linux-cuda-opencl", "two kinds of GPU"),
        ("x86-64-windows-cuda", "cuda needs Linux or Android"),
        ("arm-32-linux-cuda", "64-bit"),
        ("x86-64-linux-opencl-large_buffers", "large_buffers is not supported with opencl"),
        ("x86-64-linux-cuda-cuda_capability_35", "cuda_capability_35 is not supported"),
        ("x86-64-linux-cl_doubles", "cl_doubles is not supported"),
        ("wasm-32-wasmrt-opencl", "opencl is not supported"),
    ],
)
def test_targets_that_cannot_be_built(target, words):
    with pytest.raises(hl.HalideError, match=f"Cannot build for .*{words}"):
        backend_for(spec := parse_target(target)).machine(spec)


@pytest.mark.parametrize(
    ("target", "variables", "words"),
    [
        ("host-cuda", {"CUDA_VISIBLE_DEVICES": ""}, "CUDA: the driver finds no device (CUDA_ERROR_NO_DEVICE)"),
        ("host-cuda", {"HL_GPU_DEVICE": "3"}, "CUDA: there is no device 3 among the 1 here"),
        ("host-opencl", {"OCL_ICD_VENDORS": "/nowhere"}, "OpenCL: there is no device. Install"),
        ("host-opencl", {"HL_OCL_PLATFORM_NAME": "Nobody"}, "OpenCL: no device fits HL_OCL_PLATFORM_NAME=Nobody,"),
        ("host-opencl", {"HL_GPU_DEVICE": "first"}, "OpenCL: HL_GPU_DEVICE is `first`. Give a device's number"),
    ],
)
def test_an_absent_device_is_explained(target, variables, words, use, pocl, simulated_cuda):
    use(pocl | simulated_cuda)
    assert hl.host_supports_target_device(hl.Target(target))
    use(variables)
    assert not hl.host_supports_target_device(hl.Target(target))
    program = f"from farm import hl{SETUP}g[x] = x\ntry: g.gpu_tile(x, tx, 8).realize([8], hl.Target('{target}'))\n"
    program += "except hl.HalideError as error: print(error)"
    assert words in subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
