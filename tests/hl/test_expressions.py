"""The type and text of each operation on each pair of operands, or its exception, against the wheel's."""

import itertools
import re

import halide
import numpy as np
import pytest

from farm import hl

SETUP = """
x, r, p = hl.Var("x"), hl.RDom([(0, 4)], "r"), hl.Param(hl.UInt(16), "p")
b, u8, i8, u32, i64, f32, f64 = x > 0, hl.u8(x), hl.i8(x), hl.u32(x), hl.i64(x), hl.f32(x), hl.f64(x)
f16 = hl.cast(hl.Float(16), x)
"""
INTEGERS = ["x", "r", "p", "b", "u8", "i8", "u32", "i64"]
FLOATS = ["f16", "f32", "f64"]
WHOLE = ["3", "-1", "300", "np.int32(3)"]
ANYTHING = [*INTEGERS, *FLOATS, *WHOLE, "0.5"]

BINARY = {
    **{f"{{}} {op} {{}}": [*ANYTHING, "2**31"] for op in ("+", "-", "*", "/", "//", "%", "<", "==", ">=")},
    **{f"{{}} {op} {{}}": INTEGERS + WHOLE for op in ("<<", ">>", "&", "|", "^")},
    **{f"hl.{name}({{}}, {{}})": ANYTHING for name in ("min", "absd", "pow", "atan2", "saturating_add")},
    **{f"hl.{name}({{}}, {{}})": INTEGERS + WHOLE for name in ("widening_mul", "rounding_shift_right")},
    **dict.fromkeys(("hl.select(b, {}, {})", "hl.clamp({0}, {1}, {1})", "hl.lerp({0}, {0}, {1})"), ANYTHING),
}


def _shown(module, sources):
    names = {"hl": module, "np": np}
    exec(SETUP, names)
    shown = {}
    for source in sources:
        try:
            shown[source] = re.sub(r"\$\d+", "", repr(eval(source, names)))
        except (module.HalideError, TypeError, ValueError) as error:
            shown[source] = type(error).__name__
    return shown


@pytest.mark.parametrize("form", BINARY)
def test_binary(form):
    # The wheel mistakes a NumPy scalar for a bool in a function's arguments, and on the left for an array.
    operands = [each for each in BINARY[form] if "np." not in each or "hl." not in form]
    pairs = itertools.product([each for each in operands if "np." not in each], operands)
    sources = [form.format(f"({a})", f"({b})") for a, b in pairs if {a, b} & {*INTEGERS, *FLOATS}]
    ours = _shown(hl, sources)
    assert ours == _shown(halide, sources)
    assert any(text.startswith("<halide.Expr") for text in ours.values())


@pytest.mark.parametrize("name", ["sqrt", "floor", "fract", "is_nan", "popcount", "u8", "f64", "i32_sat", "print"])
def test_unary(name):
    sources = [f"hl.{name}({each})" for each in (*INTEGERS, *FLOATS, "3", "0.5")]
    assert _shown(hl, sources) == _shown(halide, sources)


@pytest.mark.parametrize("scalar", [np.float32(2.75), np.float64(2.75), np.uint8(7), np.int64(-7), np.bool_(True)])
def test_a_numpy_scalar_is_the_python_number(scalar):
    x = hl.Var("x")
    uses = (hl.Expr, hl.f32, lambda n: n * x, lambda n: x - n, lambda n: hl.max(x, n), lambda n: hl.select(x > 0, n, n))
    for use in uses:
        assert repr(use(scalar)) == repr(use(scalar.item()))
