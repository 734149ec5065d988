"""Routines that a platform's own link would supply, for the things that farm links with no platform at hand.

They are zig's. Building only those listed takes a second or two, once, where its whole C library takes a minute.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from farm.plugins.link import toolchain

# What LLVM calls for arithmetic that a 32-bit processor lacks. Each target has some of these.
_HELPERS = (
    *(f"__hexagon_{name}" for name in ("adddf3", "subdf3", "muldf3", "divdf3", "divsf3", "sqrtf", "sqrtdf2")),
    *(f"__hexagon_fast_{name}" for name in ("adddf3", "subdf3", "muldf3", "divdf3", "divsf3")),
    *("__hexagon_fast2_sqrtf", "__hexagon_fast2_sqrtdf2", "__hexagon_memcpy_likely_aligned_min32bytes_mult8bytes"),
    *(f"__hexagon_{sign}{op}{size}i3" for sign in ("", "u") for op in ("div", "mod") for size in "sd"),
    *(f"__aeabi_{sign}{op}" for sign in ("", "u") for op in ("idiv", "idivmod", "ldivmod", "l2f", "l2d")),
    *(f"__aeabi_{source}2{sign}lz" for source in "fd" for sign in ("", "u")),
    *(f"__aeabi_mem{op}{alignment}" for op in ("cpy", "move", "set", "clr") for alignment in ("", "4", "8")),
    *(f"__{sign}divmod{size}i4" for sign in ("", "u") for size in "sd"),
    *("__multi3", "__ashlti3", "__lshrti3", "__ashrti3"),
)
# Zig takes a calling convention with floats in integer registers to mean that there is no float unit.
_SOFT_FLOAT = (
    *(f"__aeabi_{real}{op}" for real in "fd" for op in ("add", "sub", "mul", "div", "2iz", "2uiz")),
    *(f"__aeabi_{real}cmp{test}" for real in "fd" for test in ("eq", "lt", "le", "gt", "ge", "un")),
    *(f"__aeabi_{conversion}" for conversion in ("i2f", "i2d", "ui2f", "ui2d", "f2d", "d2f")),
)
_MATHS_NAMES = ("exp", "exp2", "log", "sin", "cos", "tan", "sincos", "floor", "ceil", "trunc", "round", "sqrt")
_MATHS = tuple(name + suffix for name in (*_MATHS_NAMES, "fma", "fmin", "fmax", "fmod") for suffix in ("", "f"))

# Zig's standard library has the rest of libm under other names.
_UNARY = ("asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh")
LIBM = (*_MATHS, *(name + f for name in (*_UNARY, "atan2", "pow", "ldexp", "nearbyint", "rint") for f in ("", "f")))
_MORE_MATHS = "".join(
    "".join(f"export fn {name}{f}(x: {real}) {real} {{ return std.math.{name}(x); }}\n" for name in _UNARY)
    + f"""
export fn atan2{f}(y: {real}, x: {real}) {real} {{ return std.math.atan2(y, x); }}
export fn pow{f}(x: {real}, y: {real}) {real} {{ return @floatCast(std.math.pow(f64, x, y)); }}
export fn ldexp{f}(x: {real}, n: c_int) {real} {{ return std.math.ldexp(x, n); }}
export fn nearbyint{f}(x: {real}) {real} {{ return rint{f}(x); }}
export fn rint{f}(x: {real}) {real} {{
    const whole = 1.0 / std.math.floatEps({real});
    return if (@abs(x) < whole) std.math.copysign(@abs(x) + whole - whole, x) else x;
}}
"""
    for real, f in (("f32", "f"), ("f64", ""))
)


@dataclass(frozen=True)
class Platform:
    """A calling convention and the oldest processor that has it, in zig's words."""

    target: str
    cpu: str
    needs_helpers: bool = False  # nearly every pipeline does


def link_with_routines(
    platform: Platform, inputs: Mapping[str, bytes], link: Callable[[Mapping[str, bytes], bool], bytes]
) -> bytes:
    """Call `link(inputs, is_last_try)`, and again with libm if it lacks a symbol. Most pipelines need none."""
    try:
        return link({**inputs, **helpers(platform)}, False)
    except toolchain.ToolError as error:
        if "undefined symbol" not in error.message:
            raise
    return link({**inputs, **with_maths(platform)}, True)


def with_maths(platform: Platform) -> dict[str, bytes]:
    """Gives the helpers, and libm."""
    names = _HELPERS + _SOFT_FLOAT + _MATHS
    return {"farm-maths.o": toolchain.build_routines(platform.target, platform.cpu, names, _MORE_MATHS)}


def helpers(platform: Platform) -> dict[str, bytes]:
    if not platform.needs_helpers:
        return {}
    return {"farm-helpers.o": toolchain.build_routines(platform.target, platform.cpu, _HELPERS)}


def maths_as_llvm(platform: Platform, names: tuple[str, ...]) -> str:
    """Those of the compiler runtime's `names`, with all that is built on them, for a target that links no objects."""
    return toolchain.build_routines(platform.target, platform.cpu, names, _MORE_MATHS, as_llvm=True).decode()
