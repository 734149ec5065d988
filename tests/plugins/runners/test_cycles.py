"""Estimates of cycles see what counts of instructions cannot."""

import shutil
from contextlib import closing

import numpy as np
import pytest

from farm import hl
from farm.conformance.targets import built_for
from farm.plugins.contracts import BufferArgument, RunError
from farm.plugins.discovery import backend_for
from farm.plugins.runners import qemu
from farm.plugins.runners.cycles import mca
from farm.plugins.runners.cycles.cores import core_named
from farm.plugins.runners.cycles.trace import stretches
from farm.plugins.runners.qemu_session import QemuSession
from farm.plugins.target_names import parse_target

x, y = hl.vars("x y")
ARGUMENTS = [BufferArgument(np.ones((512, 1024), np.uint8), ()) for _ in range(2)]


@pytest.fixture(autouse=True)
def tools(need):
    need(shutil.which("qemu-aarch64") and shutil.which("llvm-mca"), "qemu-user and llvm")


def session_of(schedule, value=lambda src: src[x, y] + 1, target="arm-64-linux"):
    def define(src, out):
        out[x, y] = hl.u8(value(src))
        schedule(out)

    return closing(QemuSession(qemu.runner, built_for(target, define)))


def estimate(*how, core="cortex-a57", threads=4, share=1, **more):
    with session_of(*how, **more) as session:
        return session.estimate(ARGUMENTS, core, threads, share).cycles


@pytest.mark.parametrize(
    ("target", "core"), [("arm-64-linux", "cortex-a55"), ("arm-32-linux", None), ("x86-64-linux-avx2", "haswell")]
)
def test_walking_down_columns_costs_more_than_along_rows(target, core):
    rows, columns = (
        estimate(lambda out, order=order: out.reorder(*order), target=target, core=core) for order in ((x, y), (y, x))
    )
    assert columns > 2 * rows


def test_each_line_is_fetched_once_from_a_cache_too_small_for_the_buffers():
    with session_of(lambda out: out.vectorize(x, 16)) as session:
        trace = session.trace(ARGUMENTS, core_named("cortex-a55", "arm"), 1, 1)
    lines = ARGUMENTS[0].array.size / 64
    assert sum(block.second_streamed for block in trace.blocks) == pytest.approx(2 * lines, rel=0.01)
    assert sum(block.stored for block in trace.blocks) == pytest.approx(lines, rel=0.01)


def test_sve_is_estimated_only_where_its_memory_traffic_is_seen():
    def wide(out):
        out.vectorize(x, 32)

    narrow = estimate(wide, target="arm-64-linux-sve2-vector_bits_128", core=None)
    assert narrow == pytest.approx(estimate(wide, core=None), rel=0.1)
    with pytest.raises(RunError, match="hides SVE's loads and stores"):
        estimate(wide, target="arm-64-linux-sve2-vector_bits_256")


def test_tasks_are_shared_among_the_cores_and_a_sample_stands_for_them():
    serial = estimate(lambda out: out)
    with session_of(lambda out: out.parallel(y, 4)) as session:
        whole, sampled = (session.estimate(ARGUMENTS, "cortex-a57", 4, share).cycles for share in (1, 0.05))
    assert whole == pytest.approx(serial / 4, rel=0.15) and sampled == pytest.approx(whole, rel=0.1)
    assert estimate(lambda out: out.parallel(y, 256)) == pytest.approx(serial / 2, rel=0.15)


def test_a_division_costs_more_than_a_product_and_a_little_core_more_than_a_big():
    def floats(operation):
        return lambda out: out.vectorize(x, 16), lambda src: operation(hl.f32(src[x, y]), hl.f32(x + 1))

    product = estimate(*floats(lambda a, b: a * b))
    assert estimate(*floats(lambda a, b: a / b)) > 1.5 * product
    assert estimate(*floats(lambda a, b: a * b), core="cortex-a55") > 1.3 * product


def test_a_loop_that_qemu_cuts_in_pieces_is_priced_whole():
    def chain(src):
        value = hl.f32(src[x, y])
        for turn in range(40):
            value = value * value + turn
        return hl.clamp(value, 0, 255)

    with session_of(lambda out: out.vectorize(x, 4).unroll(x, 16), chain) as session:
        trace = session.trace(ARGUMENTS, core_named("cortex-a57", "arm"), 1, 1)
    hottest = stretches(trace.blocks)[0]
    assert hottest.is_loop and len(hottest.blocks) > 1
    assert hottest.executed > 0.9 * sum(block.runs * block.instructions for block in trace.blocks)
    assert hottest.entries == pytest.approx(ARGUMENTS[0].array.shape[0], rel=0.01)


def test_thin_tiles_at_a_border_do_not_stand_for_the_rest():
    xi, yi, tile = hl.vars("xi yi tile")

    def tiled(out):
        out.tile(x, y, xi, yi, 340, 8, hl.TailStrategy.GuardWithIf).fuse(x, y, tile).parallel(tile)

    with session_of(tiled) as session:
        whole, sampled = (session.estimate(ARGUMENTS, "cortex-a57", 4, share).cycles for share in (1, 1e-4))
    assert sampled == pytest.approx(whole, rel=0.25)


def test_one_piece_that_llvm_refuses_spoils_no_other(monkeypatch):
    monkeypatch.setattr(mca, "_disassembled", lambda *_: [["add x0, x0, 1"], ["no such thing"], ["mul x0, x0, x0"]])
    target = parse_target("arm-64-linux")
    add, refused, multiply = mca.speeds([b""] * 3, backend_for(target).machine(target), "cortex-a57")
    assert refused is None and add.repeated < multiply.repeated
