"""Each idiom, as a user would write it, becomes the instruction that the target has for it, and is right."""

import re

import numpy as np
import pytest

from farm import hl
from farm.compiler.codegen import llvm
from farm.compiler.compile import compile_to_llvm
from farm.compiler.reference import storage_dtype
from farm.hl.frozen.freeze import freeze
from farm.library.build import build_library
from farm.library.options import options_for
from farm.plugins.discovery import backend_for
from farm.plugins.runners.arguments import artifact
from farm.plugins.target_names import parse_target

TARGETS = {
    "sse": "x86-64-linux-sse41",
    "avx2": "x86-64-linux-avx2",
    "avx512": "x86-64-linux-avx512_zen4",
    "arm64": "arm-64-linux-arm_dot_prod-arm_fp16",
    "armv7": "arm-32-linux",
    "wasm": "wasm-32-wasmrt-wasm_simd128",
    "hvx": "hexagon-32-noos-hvx-hvx_v66",
}
SVE = (
    "arm-64-linux-sve2-vector_bits_256",
    "arm-64-linux-armv86a-sve2-vector_bits_512",
    "arm-64-linux-sve-vector_bits_256",
)
WIDTH = 512
i32, i64, x = hl.i32, hl.i64, hl.Var("x")


def x86(pattern):
    return dict.fromkeys(("sse", "avx2", "avx512"), pattern)


def idiom(dtype, write, on_x86=None, **expected):
    """`write` is given `a(k)`: the input's row k at x, or at another index."""
    return dtype, write, (x86(on_x86) if on_x86 else {}) | expected


def table(entries):
    lut = hl.Func("lut")
    lut[x] = hl.u8(x * x * 7 + x)
    lut.compute_root().bound(x, 0, entries)
    return lut


def wide_table(entries):
    lut = hl.Func("wide_lut")
    lut[x] = hl.u16(x * x * 771 + x)
    lut.compute_root().bound(x, 0, entries)
    return lut


def four_products(a):
    return sum(i32(a(0, 4 * x + k)) * i32(a(1, 4 * x + k)) for k in range(4))


IDIOMS = {
    "clamped float": idiom(
        np.float32, lambda a: hl.u8(hl.clamp(a(0) * 256, 0, 255)), "packuswb", arm64="qxt", wasm="narrow_i16x8_u"
    ),
    "saturated float": idiom(np.float32, lambda a: hl.saturating_cast(hl.UInt(8), a(0) * 256), "packuswb", armv7="vqm"),
    "signed saturated float": idiom(np.float32, lambda a: hl.saturating_cast(hl.Int(16), a(0) * 2**40), arm64="sqxtn"),
    "float above zero": idiom(np.float32, lambda a: hl.max(a(0), 0), "maxps"),
    "byte to float": idiom(np.uint8, lambda a: hl.f32(a(0)), wasm="f32x4.convert_i32x4"),
    "leading zeros": idiom(np.uint8, lambda a: hl.count_leading_zeros(a(0)), hvx="vcl0"),
    "shift by bytes": idiom(np.uint8, lambda a: (hl.u16(a(0)) * 257) >> hl.u16(a(1) >> 3), hvx="vlsr"),
    "table of halfwords": idiom(np.uint8, lambda a: wide_table(256)[i32(a(0))], hvx="vlut32"),
    "small table of halfwords": idiom(np.uint8, lambda a: wide_table(16)[i32(a(0) % 16)], arm64="tbl"),
    "rounding average": idiom(
        np.uint8,
        lambda a: hl.u8((i32(a(0)) + i32(a(1)) + 1) / 2),
        "pavgb",
        **{"arm64": "urhadd", "armv7": "vrhadd.u8", "wasm": "i8x16.avgr_u", "hvx": r"vavg\(.*:rnd"},
    ),
    "average": idiom(
        np.int16, lambda a: hl.i16((i32(a(0)) + a(1)) >> 1), arm64="shadd", armv7="vhadd.s16", hvx=r"vavg\(v\d+\.h"
    ),
    "saturating sum": idiom(
        np.uint8,
        lambda a: hl.u8(hl.min(i32(a(0)) + a(1), 255)),
        "paddusb",
        **{"arm64": "uqadd", "armv7": "vqadd.u8", "wasm": "i8x16.add_sat_u", "hvx": r"vadd\(v\d+\.ub.*:sat"},
    ),
    "saturating difference": idiom(
        np.int16,
        lambda a: hl.i16(hl.clamp(i32(a(0)) - a(1), -32768, 32767)),
        "psubsw",
        **{"arm64": "sqsub", "armv7": "vqsub.s16", "wasm": "i16x8.sub_sat_s", "hvx": r"vsub\(v\d+\.h.*:sat"},
    ),
    "distance": idiom(
        np.uint8,
        lambda a: hl.u8(hl.abs(i32(a(0)) - a(1))),
        "pmaxub|psubusb",
        **{"arm64": "uabd", "armv7": "vabd.u8", "wasm": "i8x16.(max_u|sub_sat_u)", "hvx": "vabsdiff"},
    ),
    "saturating narrow": idiom(
        np.int16,
        lambda a: hl.u8(hl.clamp(a(0), 0, 255)),
        "packuswb",
        **{"arm64": "sqxtun", "armv7": "vqmovun.s16", "wasm": "narrow_i16x8_u", "hvx": r"vpack\(.*:sat"},
    ),
    "widening sum": idiom(
        np.uint8, lambda a: hl.u16(a(0)) + a(1), arm64="uaddl", armv7="vaddl.u8", hvx=r"\.h = vadd\(v\d+\.ub"
    ),
    "widening product": idiom(
        np.uint8,
        lambda a: hl.u16(i32(a(0)) * a(1)),
        "pmullw",
        **{"arm64": "umull", "armv7": "vmull.u8", "wasm": "extmul_low_i8x16_u", "hvx": r"\.uh = vmpy\(v\d+\.ub"},
    ),
    "products accumulated": idiom(
        np.int16,
        lambda a: i32(a(0)) * a(1) + i32(a(2)) * a(3),
        "pmaddwd|vpdpwssd",
        **{"arm64": "smlal", "armv7": "vmlal.s16", "wasm": "dot_i16x8_s", "hvx": r"\.w \+= vmpy\(v\d+\.h"},
    ),
    "weighted bytes": idiom(
        np.uint8, lambda a: hl.i16(i32(a(0)) * 37 - i32(a(1)) * 90), "pmaddubsw", hvx=r"\+= vmpy\(v\d+\.ub"
    ),
    "dot product": idiom(np.int8, four_products, "pmaddwd|vpdpwssd", arm64="sdot", wasm="dot_i16x8_s", hvx="vrmpy"),
    "high half": idiom(
        np.int16, lambda a: hl.i16(i32(a(0)) * a(1) >> 16), "pmulhw", arm64="smull", armv7="vmull.s16", hvx="vshuffo"
    ),
    "q15 product": idiom(
        np.int16,
        lambda a: hl.i16_sat((i32(a(0)) * a(1) + 16384) >> 15),
        "pmulhrsw",
        **{
            "arm64": "sqrdmulh",
            "armv7": "vqrdmulh.s16",
            "wasm": "q15mulr_sat_s",
            "hvx": r"vmpy\(v\d+\.h,v\d+\.h\):<<1:rnd:sat",
        },
    ),
    "q31 product": idiom(
        np.int32,
        lambda a: hl.i32_sat((i64(a(0)) * a(1) + (1 << 30)) >> 31),
        "pmuldq",
        **{"arm64": "sqrdmulh", "armv7": "vqrdmulh.s32", "hvx": "vmpyo"},
    ),
    "rounding narrow": idiom(
        np.uint16, lambda a: hl.u8((i32(a(0)) + 128) >> 8), arm64="rshrn|raddhn", armv7="vrshr|vr?addhn"
    ),
    "division by a constant": idiom(
        np.uint8,
        lambda a: hl.u8((i32(a(0)) + a(1) + a(2)) / 3),
        "pmulhuw",
        **{"arm64": "umull", "armv7": "vmull.u16", "wasm": "i32x4.(ext)?mul", "hvx": r"vmpy\(v\d+\.uh"},
    ),
    "every third": idiom(
        np.uint8, lambda a: a(0, 3 * x) ^ a(0, 3 * x + 1) ^ a(0, 3 * x + 2), arm64="ld3", armv7="vld3"
    ),
    "table": idiom(
        np.uint8,
        lambda a: table(64)[a(0) >> 2],
        **{"sse": "pshufb", "avx2": "vpshufb", "avx512": "vperm(i2|t2)?b"},
        **{"arm64": "tbl", "armv7": "vtbl", "wasm": "swizzle", "hvx": "vlut32"},
    ),
    "half floats": idiom(np.float16, lambda a: a(0) * a(1) + a(2), avx2="vcvtph2ps", arm64=r"fmul\s+v\d+\.8h"),
}


def samples(dtype):
    rng = np.random.default_rng(0)
    if np.dtype(dtype).kind == "f":
        return rng.normal(size=(4, 4 * WIDTH)).astype(dtype)
    limits = np.iinfo(dtype)
    values = rng.integers(limits.min, limits.max, (4, 4 * WIDTH), dtype, endpoint=True)
    values[:, WIDTH // 2 : WIDTH] >>= limits.bits // 2 - 1
    values[:, :16] = [[(limits.min, limits.max)[at >> row & 1] for at in range(16)] for row in range(4)]
    return values


def frozen_idioms(names, target):
    inputs, outputs = {}, []
    for name in names:
        dtype, write, _ = IDIOMS[name]
        source = inputs.setdefault(
            dtype, hl.ImageParam(hl.Buffer(samples(dtype)).type(), 2, f"{np.dtype(dtype).name}s")
        )
        outputs.append(out := hl.Func(name.replace(" ", "_")))
        out[x] = write(lambda row, at=x, source=source: source[at, row])
        out.bound(x, 0, WIDTH).vectorize(
            x, 128 if "hvx" in target else hl.Target(target).natural_vector_size(hl.UInt(8))
        )
    return freeze(outputs, list(inputs.values()), hl.Target(target)), list(inputs)


def assembly_of(name, target):
    spec, (frozen, _) = parse_target(target), frozen_idioms([name], target)
    machine = backend_for(spec).machine(spec)
    text = compile_to_llvm(frozen.algorithm, frozen.schedule, machine, options_for(spec, "idiom")).llvm
    return llvm.emit_assembly(llvm.optimise(text, machine), machine)


@pytest.mark.parametrize(("name", "family"), [(name, family) for name in IDIOMS for family in IDIOMS[name][2]])
def test_an_idiom_becomes_its_instruction(name, family):
    assert re.search(IDIOMS[name][2][family], assembly_of(name, TARGETS[family]))


@pytest.mark.parametrize("target", [*TARGETS.values(), *SVE])
def test_every_idiom_is_right(check, target):
    spec, (frozen, dtypes) = parse_target(target), frozen_idioms(IDIOMS, target)
    library = build_library(frozen.algorithm, frozen.schedule, spec, options_for(spec, "idioms"))
    outputs = [np.empty(WIDTH, storage_dtype(buffer.type)) for buffer in library.algorithm.output_buffers]
    check(library, [samples(dtype) for dtype in dtypes], outputs)


def test_hvx_shifts_aligned_loads_into_place_and_prefetches_boxes(check):
    target, y, image = TARGETS["hvx"], hl.Var("y"), hl.ImageParam(hl.UInt(8), 2, "image")
    halved, out = hl.Func("halved"), hl.Func("out")
    halved[x, y] = image[x, y] // 2
    out[x, y] = halved[x + 1, y] + halved[x + 2, y + 1] + halved[x, y]
    halved.compute_root().vectorize(x, 128, hl.TailStrategy.GuardWithIf).prefetch(image, y, y, 2)
    out.bound(x, 0, 256).vectorize(x, 128)
    spec, frozen = parse_target(target), freeze([out], [image], hl.Target(target))
    library = build_library(frozen.algorithm, frozen.schedule, spec, options_for(spec, "aligned"))
    text = artifact(library, "assembly").decode()
    assert "l2fetch" in text
    assert re.search(r"valign\(v\d+,v\d+,#1\)", text)
    check(library, [samples(np.uint8)], [np.empty((3, 256), np.uint8)])
