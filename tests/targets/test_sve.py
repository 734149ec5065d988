"""SVE at a fixed vector length: where a library runs, and what its code uses."""

import re
import shutil
import subprocess
from contextlib import closing
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from farm import hl
from farm.compiler.errors import HalideError
from farm.hl.frozen.freeze import freeze
from farm.library.build import build_versions
from farm.library.options import options_for
from farm.plugins import host
from farm.plugins.contracts import BufferArgument
from farm.plugins.discovery import backend_for
from farm.plugins.feature_table import EXTENSIONS, extension_mask
from farm.plugins.features import feature_words
from farm.plugins.formats import python_module
from farm.plugins.link import toolchain
from farm.plugins.runners import qemu
from farm.plugins.runners.arguments import artifact
from farm.plugins.target_names import parse_target

x, y = hl.vars("x y")
NEON = "arm-64-linux-arm_dot_prod-arm_fp16"


def sve2(bits):
    return f"arm-64-linux-sve2-vector_bits_{bits}"


def at_length(bits, model="max"):
    return f"{model},sve-default-vector-length={bits // 8}"


def built(targets, define):
    """`define` is given the version's number and target, and gives its output and inputs."""
    specs, versions = [parse_target(target) for target in targets.split(",")], []
    for number, spec in enumerate(specs):
        output, inputs = define(number, hl.Target.from_spec(spec))
        frozen = freeze([output], inputs, hl.Target.from_spec(spec))
        versions.append((frozen.algorithm, frozen.schedule, spec))
    return build_versions(versions, options_for(specs[-1], "scale"))[0]


def lettered(number, target):
    src, dst = hl.ImageParam(hl.UInt(8), 2, "src"), hl.Func("dst")
    dst[x, y] = src[x, y] * (ord("a") + number)
    return dst.vectorize(x, target.natural_vector_size(hl.UInt(8)), hl.TailStrategy.GuardWithIf).parallel(y), [src]


@cache
def program(targets):
    library = built(targets, lettered)
    app = toolchain.compile_source(
        Path(__file__).with_name("vector_lengths.c"), backend_for(library.target).c_flags(library.target)
    )
    inputs = {"app.o": app, "scale.a": artifact(library, "static")}
    return toolchain.link_elf(inputs, ("-static", "--gc-sections", "--unresolved-symbols=ignore-all"))


@pytest.fixture
def run(tmp_path, need):
    need(shutil.which("qemu-aarch64"), "qemu-user")

    def run(targets, cpu, steps, *words):
        (path := tmp_path / "app").write_bytes(program(targets))
        path.chmod(0o700)
        command = ["qemu-aarch64", "-cpu", cpu, path, steps, *map(str, words)]
        return subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout.splitlines()

    return run


ALL = f"{sve2(512)},{sve2(256)},arm-64-linux-sve-vector_bits_512,{sve2(128)},arm-64-linux"


@pytest.mark.parametrize(
    ("cpu", "letter"),
    [
        *((at_length(512), "a"), (at_length(256), "b"), ("a64fx", "c"), (at_length(128), "d")),
        *((at_length(384), "e"), (at_length(2048), "e"), (at_length(256, "a64fx"), "e")),
        *(("max,sve=off", "e"), ("neoverse-n1", "e"), ("cortex-a53", "e")),
    ],
)
def test_a_processor_runs_the_first_version_for_its_length(run, cpu, letter):
    assert run(ALL, cpu, "..") == [letter, letter]


@pytest.mark.parametrize(
    ("bits", "cpu", "lacked"),
    [
        (128, at_length(256), "vector_bits_128"),
        (256, at_length(128), "vector_bits_256"),
        (256, at_length(512), "vector_bits_256"),
        (512, "a64fx", "dotprod, sve2"),
        (128, "neoverse-n1", "sve, sve2, vector_bits_128"),
        (128, "cortex-a53", "fullfp16, dotprod, sve, sve2, vector_bits_128"),
    ],
)
def test_a_single_version_says_what_is_lacking(run, bits, cpu, lacked):
    lines = run(sve2(bits), cpu, "..")
    assert lines[1::2] == ["refused"] * 2
    assert all(f"which lacks {lacked}. It was built for {sve2(bits)}. Build it" in line for line in lines[::2])


def test_each_call_goes_by_the_threads_length_at_the_time(run):
    assert run(ALL, at_length(256), "..1..4..3..2.") == list("bbddaaeeb")
    assert [line for line in run(sve2(256), at_length(256), "..1.2.") if "lacks" not in line] == [
        "a",
        "a",
        "refused",
        "a",
    ]


def test_a_hook_cannot_choose_another_length(run):
    assert run(ALL, at_length(256), "h.1.3.") == list("bde")
    assert run(ALL, "cortex-a53", "h.") == ["e"]


@pytest.mark.parametrize("bits", [128, 256, 512])
def test_a_task_takes_its_callers_length_and_gives_the_threads_own_back(run, bits):
    assert run(sve2(bits), at_length(bits), "t..=") == ["a", "a", str(bits // 128)]


def test_the_words_that_a_wheel_asks_with_hold_the_length(run):
    words = feature_words(parse_target(sve2(256)))
    assert run("arm-64-linux", at_length(256), "?1?4?2?", *words) == ["yes", "no", "no", "yes"]
    assert run("arm-64-linux", at_length(256, "a64fx"), "?", *words) == ["no"]


def test_a_wheel_tries_the_widest_build_first_and_then_the_one_with_most_extensions():
    best = [sve2(256), "arm-64-linux-armv86a-sve2-vector_bits_128", "arm-64-linux-armv86a", sve2(128), NEON]
    builds = [SimpleNamespace(target=target, spec=parse_target(target)) for target in reversed(best)]
    assert [each.target for each in sorted(builds, key=python_module._best_first)] == best


def test_the_runtimes_bits_keep_their_places():
    assert [each.name for each in EXTENSIONS["arm", 64]][:15] == [
        *("lse", "rdm", "fullfp16", "complxnum", "dotprod", "fptoint", "i8mm", "bf16", "mops", "cssc"),
        *("sve", "sve2", "vector_bits_128", "vector_bits_256", "vector_bits_512"),
    ]
    assert extension_mask(parse_target(sve2(256))) == 0b010_11_0000010100


def test_a_host_with_another_length_does_not_run_it_natively(monkeypatch):
    monkeypatch.setattr(host, "_present_extensions", lambda: frozenset(("fullfp16", "dotprod", "sve", "sve2")))
    monkeypatch.setattr(host, "_vector_bits", lambda: 128)
    assert [host.absent_features(parse_target(sve2(bits))) for bits in (128, 256)] == [[], ["vector_bits_256"]]


@pytest.mark.parametrize(
    ("target", "said"),
    [
        ("arm-64-linux-sve2", "sve2 needs the processor's vector length. Add one of vector_bits_128"),
        ("arm-64-android-sve", "sve needs the processor's vector length"),
        (sve2(384), "vector_bits_384 is not supported. Use one of vector_bits_128, vector_bits_256, vector_bits_512"),
        ("arm-64-linux-vector_bits_128", "vector_bits_128 needs sve2 or sve"),
        ("arm-64-osx-sve2-vector_bits_128", "sve2 needs arm-64 on Linux or Android"),
        ("arm-64-ios-sve2-vector_bits_128", "sve2 needs arm-64 on Linux or Android"),
        ("arm-32-linux-sve2-vector_bits_128", "sve2 needs arm-64 on Linux or Android"),
    ],
)
def test_what_has_no_sve_is_refused_with_the_fix(target, said):
    with pytest.raises(HalideError, match=said):
        backend_for(spec := parse_target(target)).machine(spec)


def of_rows(type_, write, tail=hl.TailStrategy.Auto):
    def define(_, target):
        src, dst = hl.ImageParam(type_, 2, "src"), hl.Func("dst")
        dst[x] = write(lambda row, at=x: src[at, row])
        return dst.vectorize(x, 2 * target.natural_vector_size(type_), tail), [src]

    return define


U8, I16, I32 = hl.UInt(8), hl.Int(16), hl.Int(32)
TAIL = of_rows(I16, lambda a: a(0) + a(1), hl.TailStrategy.GuardWithIf)
GATHER = of_rows(I32, lambda a: a(0, hl.clamp(a(1) * 3 >> 4, 0, 200)))
USES = {
    "ld1h": TAIL,
    "st1h": TAIL,
    "ld1w": GATHER,
    "urhadd": of_rows(U8, lambda a: hl.u8((hl.u16(a(0)) + a(1) + 1) >> 1)),
    "shsub": of_rows(I16, lambda a: hl.halving_sub(a(0), a(1))),
    "uabd": of_rows(U8, lambda a: hl.absd(a(0), a(1))),
    "sqrdmulh": of_rows(I16, lambda a: hl.rounding_mul_shift_right(a(0), a(1), 15)),
    "srsh[lr]": of_rows(I16, lambda a: hl.rounding_shift_right(a(0), 3)),
    "sqxtunb": of_rows(I16, lambda a: hl.u8_sat(a(0))),
    "umulh": of_rows(U8, lambda a: a(0) // 3),
    "udot": of_rows(U8, lambda a: sum(hl.i32(a(0, 4 * x + at)) * (at + 3) for at in range(4))),
}


def arguments_of(library):
    (src,), (dst,) = library.algorithm.inputs, library.algorithm.output_buffers
    data = np.random.default_rng(0).integers(-1 << 15, 1 << 15, (2, 1200)).astype(str(src.type))
    return data, np.empty(271, str(dst.type))


@pytest.mark.parametrize(
    ("mnemonic", "bits"), [*((name, 256) for name in USES), ("ld1h", 128), ("st1h", 128), ("ld1w", 128)]
)
def test_the_instruction_is_used_and_is_right(check, mnemonic, bits):
    library = built(sve2(bits), USES[mnemonic])
    operands = r"\{ z\d+\.s \}, p\d/z, \[x\d+, z" if mnemonic == "ld1w" else r"(\{ )?z\d"
    assert re.search(rf"\t{mnemonic}\t{operands}", artifact(library, "assembly").decode())
    src, dst = arguments_of(library)
    check(library, [src], [dst])


def test_at_128_bits_it_executes_no_more_than_neon_but_for_testing_the_length(need):
    need(shutil.which("qemu-aarch64"), "qemu-user")

    def extra(define):
        counts = []
        for library in (built(target, define) for target in (NEON, sve2(128))):
            with closing(qemu.runner.open_session(library)) as session:
                counts.append(session.count([BufferArgument(a, (0,) * a.ndim) for a in arguments_of(library)]).executed)
        return counts[1] - counts[0]

    assert 0 < extra(USES["urhadd"]) <= 6
    assert extra(TAIL) < 0 and extra(GATHER) < 0
