import ctypes
import math
import random
import signal
import struct
from ctypes import c_char_p, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_uint64, c_void_p

import pytest

from farm.plugins.host import absent_features
from farm.plugins.target_names import host_target, parse_target


@pytest.mark.parametrize(
    "name",
    ["each_index_once", "concurrent_callers", "nesting", "thread_count", "first_error_wins", "forking", "kept_memory"],
)
def test_threads_and_memory(scenario, name):
    done = scenario(name, HL_NUM_THREADS="4")
    assert (done.returncode, done.stderr) == (0, "")


def test_an_unhandled_error_is_printed_and_aborts(scenario):
    done = scenario("unhandled_error")
    assert (done.returncode, done.stdout) == (-signal.SIGABRT, "Error: no 5\n")


def test_a_trace_file_gets_packets(scenario, tmp_path):
    done = scenario("trace_file", HL_TRACE_FILE=str(tmp_path / "trace"))
    assert (done.returncode, done.stdout) == (0, "")
    packet = struct.pack("<IiBBH5i", 36, 1, 1, 8, 1, 1, 0, 0, 1, 3) + b"\x09f\0\0"
    assert (tmp_path / "trace").read_bytes() == packet


def printed(runtime, format_, layout, *values):
    runtime.farm_print(None, format_.encode(), struct.pack(layout, *values))
    return runtime.said.pop()


def test_floats_print_as_printf_does(runtime):
    rng = random.Random(0)
    awkward = [0.0, -0.0, 0.5, 1e-7, 5e-7, 0.0078125, 9.9999996, 999999.95, 5e-324, 1.7976931348623157e308, -math.inf]
    any_bits = struct.unpack("<300d", rng.randbytes(2400))
    for value in [*awkward, *(rng.uniform(-100, 100) for _ in range(300)), *(v for v in any_bits if v == v)]:
        assert printed(runtime, "%f %e", "<2d", value, value) == f"{value:f} {value:e}"
    assert printed(runtime, "%f", "<d", math.nan) == "nan"


def test_other_conversions(runtime):
    text = printed(runtime, "%i %i %u %b %b %p 5%%", "<qqQQQQ", 0, -(2**63), 2**64 - 1, 1, 0, 0xBEEF)
    assert text == "0 -9223372036854775808 18446744073709551615 true false 0xbeef 5%"
    assert printed(runtime, "x" * 20000, "") == "x" * 8191


def test_trace_lines(runtime):
    values, coordinates = struct.pack("<2f", 0, 2), struct.pack("<4i", 0, 1, 5, 5)
    first = runtime.farm_trace(None, b"f", 1, 2, 32, 2, 0, values, coordinates, 4, 0, None)
    assert runtime.farm_trace(None, b"g", 0, 0, 8, 1, 1, b"\xfe", coordinates, 2, 0, None) == first + 1
    runtime.farm_trace(None, b"f", 10, 0, 32, 1, 0, None, None, 0, 0, b"hi")
    lines = ["Store f.0(<0, 1>, <5, 5>) = <0.000000, 2.000000>\n", "Load g.1(0, 1) = -2\n", 'Tag f.0() tag = "hi"\n']
    assert runtime.said[-3:] == lines


def test_the_memoization_cache_drops_the_least_recently_used(runtime):
    def store(key, eviction_key=0):
        runtime.farm_cache_store(None, key, 1, key * 99, c_size_t(99), bool(eviction_key), c_uint64(eviction_key))

    def kept(keys):
        data = ctypes.create_string_buffer(99)
        hits = [(runtime.farm_cache_lookup(None, bytes([k]), 1, data, c_size_t(99)), data.raw) for k in keys]
        return bytes(found[98] for hit, found in hits if hit)

    runtime.halide_memoization_cache_set_size(c_int64(300))
    store(b"a"), store(b"b"), store(b"c", 7)
    assert kept(b"a") == b"a"
    store(b"d")
    assert kept(b"abcd") == b"acd"
    runtime.halide_memoization_cache_evict(None, c_uint64(7))
    assert kept(b"abcd") == b"ad"
    runtime.halide_memoization_cache_cleanup()
    assert kept(b"abcd") == b""


class Buffer(ctypes.Structure):
    _fields_ = (
        *(("device", c_uint64), ("interface", c_void_p), ("host", c_void_p), ("flags", c_uint64)),
        *(("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16), ("dimensions", c_int32)),
        *(("dim", c_char_p), ("padding", c_void_p)),
    )


class Spec(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("type_and_role", c_uint8 * 4), ("dimensions", c_int32), ("alignment", c_int32))


@pytest.mark.parametrize(
    ("change", "code", "message"),
    [
        ({}, 0, None),
        ({"bits": 16}, -3, "Input buffer src has type uint8 but type of the buffer passed in is uint16"),
        ({"dimensions": 1}, -43, "exactly 2 dimensions, but the buffer passed in has 1 dimensions"),
        ({"shape": (1, 9, 1, 0, 4, 9)}, -4, "accessed at 0, which is before the min (1) in dimension 0"),
        ({"shape": (0, 9, 1, 0, 3, 9)}, -4, "accessed at 3, which is beyond the max (2) in dimension 1"),
        ({"shape": (0, 9, 1, 0, -1, 9)}, -28, "src dimension 1 is negative (-1)"),
        ({"shape": (0, 9, 1, 0, 4, -(2**30))}, -5, "is 4294967296, which exceeds the maximum size of 2147483647"),
        ({"shape": (0, 2**16, 1, 0, 2**16, 0)}, -6, "Product of extents for buffer src is 4294967296"),
        ({"host": 0, "device": 1}, -34, "The host pointer of Input buffer src is null"),
        ({"host": 72}, -24, "not aligned to a 16 bytes boundary"),
        ({"flags": 2}, -44, "dirty on device"),
        ({"host": 0, "bits": 16}, 1, None),
    ],
)
def test_buffer_checks(runtime, change, code, message):
    fields = {"host": 64, "code": 1, "bits": 8, "lanes": 1, "dimensions": 2, "shape": (0, 9, 1, 0, 4, 9)} | change
    buffer = Buffer(dim=struct.pack("<3i4x3i4x", *fields.pop("shape")), **fields)
    arguments = (None, ctypes.byref(Spec(b"src", (1, 8, 0, 0), 2, 16)), ctypes.byref(ctypes.pointer(buffer)), 1)
    runtime.said.clear()
    needed = struct.pack("<4i", 0, 8, 0, 3)
    assert (runtime.farm_check_arguments(*arguments) or runtime.farm_check_regions(*arguments, needed, 0)) == code
    assert [message in said for said in runtime.said] == ([True] if message else [])


@pytest.mark.skipif(host_target().arch != "x86", reason="about x86 hosts")
def test_the_processor_agrees_with_the_kernel_about_features(runtime):
    names = ["sse41", "avx", "avx2", "avxvnni", "fma", "fma4", "f16c"]
    wide = [f"avx512{name}" for name in ("", "_knl", "_skylake", "_cannonlake", "_zen4", "_zen5", "_sapphirerapids")]
    for bit, name in [*enumerate(names, 5), *enumerate(wide, 40), (3, "no_asserts")]:
        usable = runtime.halide_can_use_target_features(2, struct.pack("<2Q", 1 << bit, 0))
        assert usable == (not absent_features(parse_target(f"x86-64-linux-{name}"))), name
