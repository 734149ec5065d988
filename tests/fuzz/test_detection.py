"""The fuzzer notices each way of going wrong. The scripts break promises that the compiler does not check."""

import ctypes
import subprocess
import sys
from pathlib import Path
from random import Random

import numpy as np

from farm.compiler.ir.types import U16
from fuzz.check import contents
from fuzz.memory import GuardedArray, GuardedHeap
from fuzz.subjects import HOST
from fuzz.worker import Worker

HEAD = """
import halide as hl
x = hl.Var("x")
src = hl.ImageParam(hl.Int(32), 1, "src")
f, g = hl.Func("f"), hl.Func("g")
inputs, outputs, runs = [src], [f], [{"seed": seed, "f": ((0, 32),)} for seed in range(4)]
"""


def test_a_sound_script_passes(worker):
    outcome = worker.check(HEAD + "f[x] = src[x + 1]", HOST)
    assert (outcome.kind, outcome.compared) == ("passed", 4)


def test_a_wrong_value_is_found(worker):
    racing = "r = hl.RDom([(1, 8)])\nf[x] = src[x]\nf[r.x] += f[r.x - 1]\n"
    racing += "f.update(0).allow_race_conditions().vectorize(r.x)"
    assert worker.check(HEAD + racing, HOST).kind == "wrong value"


def test_a_read_past_an_input_is_a_crash_and_the_worker_goes_on(worker):
    # With this seed it is the input's far end that meets the guard page.
    outcome = worker.check(HEAD + "f[x] = src[hl.unsafe_promise_clamped(x, 0, 30)]\nruns = [runs[1]]", HOST)
    assert outcome.signature == "crash: SIGSEGV while running"
    assert worker.check(HEAD + "f[x] = src[x]", HOST).kind == "passed"


def test_a_read_past_a_heap_block_is_a_crash(worker):
    script = "g[x] = src[x]\nf[x] = g[hl.unsafe_promise_clamped(x + 1, 0, 31)] + g[x]\n"
    script += "g.compute_root().store_in(hl.MemoryType.Heap).bound(x, 0, 32)\n"
    assert worker.check(HEAD + script.replace("x + 1", "x * 9"), HOST).kind == "crash"


def test_refusals_and_exceptions_are_failures(worker):
    refusal = worker.check(HEAD + "f[x] = src[x]\nf.vectorize(hl.Var('q'), 4)", HOST)
    assert refusal.kind == "refused" and refusal.failed
    assert worker.check(HEAD + "1 / 0", HOST).signature.startswith("exception: ZeroDivisionError")


def test_a_hang_is_cut_short():
    with Worker(timeout_s=5) as impatient:
        assert impatient.check("import time\ntime.sleep(600)", HOST).kind == "hang"


def test_a_write_between_rows_is_noticed():
    padded = next(
        guarded
        for seed in range(50)
        if (guarded := GuardedArray(Random(seed), (2, 3), np.dtype(np.uint8), False)).array.strides[0] > 3
    )
    padded.array[...] = 1
    assert padded.untouched_outside()
    ctypes.memset(padded.array.ctypes.data + 3, 0, 1)
    assert not padded.untouched_outside()


def test_the_heap_notices_overruns_and_leaks():
    heap = GuardedHeap()
    for written, problem in ((10, ""), (11, "a heap block was written outside its ends")):
        block = heap.malloc(None, 10)
        ctypes.memset(block, 0, written)
        heap.free(None, block)
        assert heap.finish_call() == problem
    heap.malloc(None, 10)
    assert heap.finish_call() == "a heap block was never freed"


def test_every_region_of_an_input_agrees():
    whole = contents("src", 1, U16, ((-3, 9), (0, 4)))
    np.testing.assert_array_equal(contents("src", 1, U16, ((1, 2), (1, 3))), whole[1:, 4:6])
    assert len(np.unique(whole)) > 25


def test_the_command_reports_a_failing_script(tmp_path):
    script = tmp_path / "case.py"
    script.write_text(HEAD + "f[x] = src[x]\nf.vectorize(hl.Var('q'), 4)")
    command = [sys.executable, "-m", "fuzz", "--replay", script]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 1 and "refused" in done.stdout
