"""Both halves under qemu, joined by the stand-in for FastRPC."""

import re
from contextlib import closing
from dataclasses import replace

import lief
import numpy as np
import pytest

from farm import hl
from farm.compiler.errors import HalideError
from farm.execute.arguments.samples import Samples
from farm.execute.check.run import check_build
from farm.plugins.discovery import runner_for
from farm.plugins.runners.arguments import artifact
from farm.project import Tolerance
from fuzz.campaign import Campaign
from tests.dsp.conftest import TARGET, arguments, built, compared, generated

x, y, xi, yi = hl.vars("x y xi yi")
NOISE = np.random.default_rng(0).integers(0, 256, (40, 1100), np.uint8)


def checked(library, parts, schedules):
    return check_build(library, parts, schedules, Samples({}, {}), Tolerance()).check


@pytest.mark.parametrize(
    ("on_dsp", "target", "calls"),
    [
        ("a", TARGET, 1),
        ("b", "arm-64-android-hvx", 1),
        ("c", "arm-32-android-hvx", 1),
        ("ac", TARGET, 2),
        ("ab", f"{TARGET}-profile", 2),  # the profiler must know which Func it waits for
        ("abc", TARGET, 1),
    ],
)
def test_the_dsp_may_come_anywhere_and_neighbours_share_a_call(on_dsp, target, calls):
    library, *_ = generated("Chain", target, on_dsp=on_dsp)
    result = compared(library, NOISE[:9, :300], 3, np.zeros((9, 301), np.uint8)[:, :299])
    assert result.dsp_calls == 2 * calls  # a run is two calls


def test_a_check_fails_unless_the_dsp_has_run():
    offloading, plain = (generated("Chain", on_dsp=on_dsp) for on_dsp in ("b", ""))
    passed = checked(*offloading)
    assert passed.status == checked(*plain).status == "passed" and 0 < passed.count["on_dsp"] < passed.count["executed"]
    idle = replace(plain[0], artifacts=(*plain[0].artifacts, *(a for a in offloading[0].artifacts if a.kind == "dsp")))
    check = checked(idle, [idle], plain[2])
    assert (check.status, check.reason) == ("failed", "the DSP ran none of its code")


def test_offloading_adds_the_same_few_packets_at_any_size():
    extras = []
    libraries = [generated("Chain", target, on_dsp="abc")[0] for target in (TARGET, "hexagon-32-qurt-hvx")]
    for rows, columns in ((8, 256), (40, 1024)):
        passed = arguments(NOISE[:rows, :columns].copy(), 3, np.zeros((rows, columns), np.uint8))
        offloaded, alone = (runner_for(each.target).count(each, passed) for each in libraries)
        assert offloaded.on_dsp > alone.executed / 2
        extras.append(offloaded.on_dsp - alone.executed)
    assert extras[1] == extras[0] < 300


def test_an_error_on_the_dsp_comes_back_and_the_session_goes_on():
    library, *_ = generated("Picky", name="picky")
    src, dst = np.full((6, 5), 7, np.uint8), np.zeros((6, 5), np.uint8)
    with closing(runner_for(library.target).open_session(library)) as session:
        refused, accepted = (session.run(arguments(src, most, dst)) for most in (6, 7))
    assert refused.code == -27 and re.match(r"On the DSP, in dst: .*too bright: 7", refused.message)
    assert accepted.code == 0 and (accepted.outputs[0] == 8).all()


def test_a_loop_is_offloaded_within_the_hosts_parallel_loop_with_an_embedded_table():
    src, f, g = hl.ImageParam(hl.UInt(8), 2, "src"), hl.Func("f"), hl.Func("g")
    table = hl.Buffer(NOISE[0, :256].copy())
    f[x, y] = table[hl.i32(src[x, y])]
    g[x, y] = hl.u8(y)
    g[x, y] += f[x, y] + f[x + 1, y]
    f.compute_at(g, y).vectorize(x, 16, hl.TailStrategy.GuardWithIf)
    g.update().hexagon(x).parallel(y)
    assert compared(built(g, [src]), NOISE[:5, :71], np.zeros((5, 70), np.uint8)).dsp_calls == 2 * 5


def test_the_skeleton_exports_one_function_and_is_named_for_its_contents():
    binaries = [lief.parse(artifact(generated("Chain", on_dsp=each)[0], "dsp")) for each in ("a", "abc")]
    assert [symbol.name for symbol in binaries[0].exported_symbols] == ["farm_skel_handle_invoke"]
    assert len({binary[lief.ELF.DynamicEntry.TAG.SONAME].name for binary in binaries}) == 2


@pytest.mark.parametrize("target", [f"{TARGET}-hvx_v66", "hexagon-32-qurt-hvx-hvx_v65"])
@pytest.mark.parametrize("type_", [np.uint16, np.int32])
def test_vtcm_is_gathered_from_and_scattered_to(type_, target):
    src, order = hl.ImageParam(hl.UInt(8), 2, "src"), hl.ImageParam(hl.UInt(8), 1, "order")
    table, out, r = hl.Func("table"), hl.Func("out"), hl.RDom([(0, 256), (0, 4)])
    element = hl.UInt(16) if type_ is np.uint16 else hl.Int(32)
    table[x] = hl.cast(element, 19)
    table[hl.i32(order[r.x]) * 4 + r.y] = hl.cast(element, r.x * 77 + r.y)
    out[x, y] = table[hl.i32(src[x, y]) * 4 + y % 4]
    out.hexagon().vectorize(x, 128).parallel(y).prefetch(src, y, y, 1)
    table.compute_at(out, hl.Var.outermost()).store_in(hl.MemoryType.VTCM).vectorize(x, 64)
    table.update().allow_race_conditions().vectorize(r.x, 64)
    library = built(out, [src, order], target)
    assembly = artifact(library, "dsp_assembly" if library.offloads else "assembly").decode()
    assert all(word in assembly for word in ("vgather", "vscatter", "l2fetch", "HAP_request_VTCM"))
    permutation = np.random.default_rng(1).permutation(256).astype(np.uint8)
    compared(library, NOISE[:6, :300], permutation, np.zeros((6, 300), type_))


def test_a_func_too_large_for_vtcm_is_an_error_and_takes_none():
    src, f, g = hl.ImageParam(hl.UInt(8), 1, "src"), hl.Func("f"), hl.Func("g")
    f[x] = src[x] + 1
    g[x] = f[x] * 2
    f.compute_root().hexagon().store_in(hl.MemoryType.VTCM)
    library = built(g.hexagon(), [src], f"{TARGET}-hvx_v66")
    with closing(runner_for(library.target).open_session(library)) as session:
        large, *fitting = (session.run(arguments(*np.zeros((2, n), np.uint8))) for n in (300_000, 200_000, 200_000))
    assert large.code == -11 and "VTCM has no room for the 300128 bytes of f" in large.message
    assert [each.code for each in fitting] == [0, 0]


@pytest.mark.parametrize(
    ("schedule", "target", "said"),
    [
        (lambda f, g: g.hexagon(), "arm-64-linux", "the target has no DSP"),
        (lambda f, g: f.hexagon(), TARGET, "no loops to offload"),
        (lambda f, g: (g.hexagon(), f.compute_at(g, x).memoize()), TARGET, "f uses memoize"),
        (lambda f, g: g.hexagon().trace_stores(), TARGET, "g uses tracing"),
        (lambda f, g: (g.hexagon(), f.compute_at(g, x).store_in(hl.MemoryType.VTCM)), TARGET, "takes hvx_v65"),
        (lambda f, g: (g.hexagon(), f.compute_root().store_in(hl.MemoryType.VTCM)), f"{TARGET}-hvx_v66", "host uses"),
        (lambda f, g: f.compute_root().store_in(hl.MemoryType.LockedCache), TARGET, "LockedCache"),
    ],
)
def test_what_a_dsp_cannot_do_is_refused_with_its_line(schedule, target, said):
    f, g = hl.Func("f"), hl.Func("g")
    f[x] = x
    g[x] = f[x] + f[x + 1]
    with pytest.raises(HalideError, match=said) as refusal:
        schedule(f, g)
        built(g, [], target)
    assert "test_offloading.py:" in str(refusal.value)


@pytest.mark.parametrize("other", ["opencl", "large_buffers", "hexagon_dma"])
def test_features_that_do_not_go_with_a_dsp_are_refused(other):
    with pytest.raises(HalideError, match=f"{other} is not supported"):
        generated("Chain", f"{TARGET}-{other}")


def test_a_version_of_hvx_without_hvx_is_refused_in_the_users_terms():
    with pytest.raises(HalideError, match="for arm-64-linux-hvx_v66: hvx_v66 needs the feature hvx"):
        generated("Chain", "arm-64-linux-hvx_v66")


def test_random_stages_are_offloaded():
    tally = Campaign(1, TARGET, shrinks_per_reason=0).run(range(8))
    assert not tally.failures and tally.kinds["passed"] >= 6 and tally.directives["hexagon"] >= 6
