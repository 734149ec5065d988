"""How the Funcs of a block share memory: in turns where they can, and behind the right barriers."""

from random import Random

import numpy as np
import pytest

from farm import hl
from farm.compiler.ir.kernel import Barrier
from farm.compiler.ir.stmt import each_stmt
from fuzz.worker import Worker
from tests.gpu.test_schedules import GUARD, IMAGE, count, kernel_of, run, tx, ty, x, y


def chain(length, width, height):
    stages, last, right = [], hl.Buffer(IMAGE), IMAGE
    for at in range(length):
        stages.append(stage := hl.Func(f"s{at}"))
        stage[x, y] = last[x, y] - last[x + 1, y + 1] + at
        last, right = stage, right[:-1, :-1] - right[1:, 1:] + at
    last.tile(x, y, tx, ty, width, height, GUARD).gpu_blocks(x, y).gpu_threads(tx)
    for stage in stages[:-1]:
        stage.compute_at(last, x).gpu_threads(x)
    return last, right


def test_a_chain_takes_two_arrays_and_no_more_barriers(gpu):
    """Side by side, its six would need about 100 KiB."""
    last, right = chain(7, 120, 30)
    kernel = kernel_of(last, gpu)
    assert (len(kernel.shared), count(kernel, Barrier)) == (2, 6)
    assert np.array_equal(run(last, right, gpu), right)


def test_a_refusal_says_which_funcs_take_turns():
    with pytest.raises(hl.HalideError, match=r"\(s0 then s2 41,616, s1 40,804\), past cuda's limit"):
        chain(4, 99, 99)[0].bound(x, 0, 198).bound(y, 0, 198).compile_jit(hl.Target("host-cuda"))


def graph(seed):
    """A script for the fuzzer, whose own Funcs seldom have one type and one loop in common."""
    rng, length = Random(seed), 7
    lines = ["import halide as hl", "x, y, tx, ty, row, r = *hl.vars('x y tx ty row'), hl.RDom([(0, 2)])"]
    lines += ["source = hl.ImageParam(hl.Int(32), 2, 'source')", "f0 = hl.BoundaryConditions.repeat_edge(source)"]
    has_update = [rng.random() < 0.25 for _ in range(length)] + [False]
    for at in range(1, length + 1):
        reads = (at - 1, rng.choice((at - 1, at - 1, rng.randrange(at))))
        terms = " - ".join(f"hl.u32(f{read}[x + {rng.randint(-1, 1)}, y + {rng.randint(-1, 1)}])" for read in reads)
        cast = rng.choice(("u32", "u32", "u32", "u16"))
        lines += [f"f{at} = hl.Func('f{at}')", f"f{at}[x, y] = hl.{cast}({terms}) + {at}"]
        lines += [f"f{at}[x, y] ^= hl.cast(f{at}.type(), f{at - 1}[x + r, y])"] * has_update[at]
    out, guard = f"f{length}", "hl.TailStrategy.GuardWithIf"
    lines += [f"{out}.tile(x, y, tx, ty, 4, 6, {guard}).split(ty, row, ty, 2).gpu_blocks(x, y).gpu_threads(tx, ty)"]
    first_by_row = rng.randint(1, length)
    for at in range(1, length):
        lines += [f"f{at}.compute_at({out}, {'x' if at < first_by_row else 'row'})"]
        lines += [f"f{at}.store_at({out}, x)"] * (rng.random() < 0.2)
        for stage in (f"f{at}", f"f{at}.update()")[: 1 + has_update[at]]:
            lines += [f"{stage}.gpu_threads({rng.choice(('x', 'y', 'x, y'))})"] * (rng.random() < 0.9)
    regions = {"seed": seed, "source": ((0, 30), (0, 30)), out: ((0, 21), (0, 20))}
    return "\n".join([*lines, "inputs = [source]", f"outputs = [{out}]", f"runs = [{regions}]"])


@pytest.mark.parametrize(("device", "feature"), [("oclgrind", "opencl"), ("simulated_cuda", "cuda")])
def test_random_graphs_have_no_race_or_wrong_value(device, feature, request):
    with Worker(120, request.getfixturevalue(device)) as worker:
        for seed in range(4):
            outcome = worker.check(graph(seed), f"host-{feature}")
            assert outcome.kind == "passed", (outcome, graph(seed))


def test_a_barrier_for_shared_memory_orders_the_heap_too(gpu):
    """`far` is written before the barrier that `near` needs and read after it, so it gets none of its own."""
    far, near, out = hl.funcs("far near out")
    far[x, y], near[x, y] = x * y, x + y
    near[x, y] += 1
    out[x, y] = far[x + 1, y] + near[x + 1, y]
    out.gpu_tile(x, y, tx, ty, 8, 4, GUARD)
    far.compute_at(out, x).store_in(hl.MemoryType.Heap).gpu_threads(x, y)
    near.compute_at(out, x).gpu_threads(x).update().gpu_threads(y)
    barriers = [each for each in each_stmt(kernel_of(out, gpu).body) if isinstance(each, Barrier)]
    assert barriers == [Barrier(orders_device_memory=True)] * 2
    right = np.fromfunction(lambda y, x: (x + 1) * y + x + y + 2, (9, 20))
    assert np.array_equal(run(out, right, gpu), right)


TWO_SIZES = """
import halide as hl
x, t, r = *hl.vars("x t"), hl.RDom([(0, 3)])
source, f, g, out = hl.ImageParam(hl.UInt(32), 1, "source"), *hl.funcs("f g out")
f[x] = source[x]
g[x] = f[x]
g[x] += f[x + r]
out[x] = g[x]
out.gpu_tile(x, t, 8)
inputs, outputs, runs = [source], [out], [dict(seed=1, out=((0, 32),))]
"""
PLACES = {
    "blocks": "f.compute_at(g, x).store_in(hl.MemoryType.Heap); g.compute_at(out, x).gpu_threads(x)",
    "threads": "f.compute_at(g, x).store_in(hl.MemoryType.GPUShared)",
}


@pytest.mark.parametrize("schedule", PLACES.values(), ids=PLACES)
def test_the_copies_of_a_func_stay_apart_where_it_has_two_sizes(schedule, oclgrind):
    with Worker(120, oclgrind) as worker:
        outcome = worker.check(TWO_SIZES + schedule, "host-opencl")
    assert outcome.kind == "passed", outcome


NARROW_ATOMICS = """
import halide as hl
x, y, r = *hl.vars("x y"), hl.RDom([(0, 4)])
source, table, out = hl.ImageParam(hl.UInt(8), 2, "source"), *hl.funcs("table out")
table[x, y] = hl.u8(1)
table[source[r, y] % 3, y] += hl.u8(1)
out[x, y] = table[x, y]
out.bound(x, 0, 3).gpu(y, x)
table.compute_at(out, y).store_in(hl.MemoryType.Heap).update().atomic().gpu_threads(r)
inputs, outputs, runs = [source], [out], [dict(seed=1, out=((0, 3), (0, 8)))]
"""


def test_a_narrow_atomic_swaps_no_word_that_another_block_has_a_part_of(oclgrind):
    with Worker(120, oclgrind) as worker:
        outcome = worker.check(NARROW_ATOMICS, "host-opencl")
    assert outcome.kind == "passed", outcome
