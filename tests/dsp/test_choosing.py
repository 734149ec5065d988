"""What the autoscheduler offloads, and what `explain` and `profile` say of it."""

import re

import numpy as np
import pytest

from farm import hl, measure
from farm.compiler.errors import HalideError
from tests.dsp.conftest import TARGET, built, compared

x, y = hl.vars("x y")


def mixed(size):
    """Floats, then much work in integers, then floats."""
    src = hl.ImageParam(hl.UInt(8), 2, "src")
    curved, spread, out = hl.Func("curved"), hl.Func("spread"), hl.Func("out")
    curved[x, y] = hl.u8(hl.floor(hl.f32(src[x, y]) * 0.75))
    value = hl.u16(curved[x, y])
    for turn in range(24):
        value = (value + turn * 77) ^ (value >> 3)
    spread[x, y] = value
    out[x, y] = hl.f32(spread[x, y]) * 0.5
    spread.compute_root()
    out.set_estimates([(0, size[0]), (0, size[1])])
    hl.Pipeline(out).apply_autoscheduler(hl.Target(TARGET), hl.AutoschedulerParams("farm"))
    return src, out


def test_integer_stages_that_repay_the_call_are_offloaded_and_floats_are_not():
    src, out = mixed((3840, 2160))
    said = measure.explain(out, target=TARGET)
    lines = {line.partition(":")[0]: line for line in said.transformations}
    assert "spread" in lines["On the DSP"] and not any(name in lines["On the DSP"] for name in ("curved", "out"))
    assert "curved" in lines["On the processor"] and "<Hexagon>" in said.views["nest"]
    pixels = np.random.default_rng(0).integers(0, 256, (20, 300), np.uint8)
    assert compared(built(out, [src]), pixels, np.zeros((20, 300), np.float32)).dsp_calls == 2


def test_a_small_pipeline_stays_on_the_processor():
    assert "Nothing is offloaded to the DSP." in measure.explain(mixed((64, 32))[1], target=TARGET).transformations


def test_explain_and_profile_give_the_bytes_that_cross():
    src, f, g = hl.ImageParam(hl.UInt(8), 2, "src"), hl.Func("tripled"), hl.Func("raised")
    f[x, y] = hl.u16(src[x, y]) * 3
    g[x, y] = f[x, y] + 1
    f.compute_root().hexagon()
    src.set_estimates([(0, 256), (0, 10)]), g.set_estimates([(0, 256), (0, 10)])
    tripled, raised = f.name(), g.name()  # with a suffix, if this process has used the name before
    lines = [f"On the DSP: {tripled}.", f"On the processor: {raised}."]
    lines.append(f"1 call of the DSP for {tripled}, with 2,560 bytes of src in, 5,120 bytes of {tripled} out.")
    assert measure.explain(g, target=TARGET).transformations[:3] == lines
    with pytest.raises(HalideError, match=re.escape("\n".join(["under qemu", *lines]))):
        measure.profile(g, target=TARGET)
