"""The table of features against its sources: LLVM's account of each processor, the systems' headers, and Halide."""

import re
import subprocess
from dataclasses import replace
from functools import cache
from pathlib import Path

import halide
import pytest
import ziglang

from farm import hl
from farm.plugins.discovery import backend_for
from farm.plugins.feature_table import (
    CPUID_WORDS,
    EXTENSIONS,
    FEATURES,
    LENGTH_WORD,
    SVE_FEATURES,
    extensions_of,
    features_with_extensions,
)
from farm.plugins.target_names import parse_target

ZIG = Path(ziglang.__file__).parent


def in_zig(name):
    return re.sub(r"[.-]", "_", name)


@cache
def allowed(triple, cpu, features=""):
    """All that LLVM switches on for a processor and features. Zig's lists are generated from LLVM's."""
    signs = {in_zig(feature[1:]): feature[0] for feature in features.split(",") if feature}
    if signs.get("neon") == "+":
        signs.pop("d32", None)  # LLVM gives it back, where zig keeps what was once removed
    choice = in_zig(cpu) + "".join(sign + name for name, sign in signs.items())
    command = [ZIG / "zig", "build-obj", "--show-builtin", "-target", triple, "-mcpu", choice]
    listed = re.search(r"featureSet\(&\.\{(.*?)\}\)", subprocess.check_output(command, text=True), re.DOTALL)[1]
    return frozenset(re.findall(r"\w+", listed))


@pytest.fixture(autouse=True)
def zig_keeps_its_files(monkeypatch, shared_cache):
    monkeypatch.setenv("ZIG_GLOBAL_CACHE_DIR", str(shared_cache / "zig"))


@pytest.mark.parametrize(
    ("base", "triple", "oldest"),
    [
        ("x86-64-linux", "x86_64-linux", "x86-64"),
        ("x86-64-osx-tune_znver5", "x86_64-linux", "x86-64"),
        ("arm-64-linux", "aarch64-linux", "generic"),
        ("arm-64-ios", "aarch64-linux", "apple-a7"),
        ("arm-64-osx", "aarch64-linux", "apple-m1"),
    ],
)
def test_llvm_is_allowed_exactly_the_extensions_that_are_tested_for(base, triple, oldest):
    plain = parse_target(base)
    tokens, always = features_with_extensions(plain.arch, plain.bits), allowed(triple, oldest)
    tokens = [token for token in tokens if plain.os == "linux" or token not in SVE_FEATURES]
    for features in ((), *([token] for token in tokens), tokens):
        spec = replace(plain, features=frozenset(features), vector_bits=256 * bool(SVE_FEATURES & {*features}))
        machine = backend_for(spec).machine(spec)
        tested = {in_zig(extension.name) for extension in extensions_of(spec)} - {"vector_bits_256"}
        tested |= {"crc32"} if "sse4_2" in tested else set()  # CPUID has one bit for both
        assert allowed(triple, machine.cpu, machine.features) == always | tested, features
        entry = re.fullmatch(r'"target-cpu"="(.*)" "target-features"="(.*)"', machine.baseline_attributes)
        assert allowed(triple, *entry.groups()) == always


@pytest.mark.parametrize("target", ["arm-32-linux", "arm-32-android-no_neon"])
def test_armv7_is_allowed_only_the_architecture_and_what_is_tested_for(target):
    machine = backend_for(spec := parse_target(target)).machine(spec)
    tested = ",".join(f"+{name}" for name in ("v7a", *(extension.name for extension in extensions_of(spec))))
    tested += ",-neon,-d32" * ("no_neon" in target)  # which LLVM counts as part of ARMv7-A
    timings = {"avoid_partial_cpsr", "expand_fp_mlx", "muxed_units", "neon_fpmovs", "prefer_vmovsr", "ret_addr_stack"}
    timings |= {"vldn_align", "vmlx_forwarding", "vmlx_hazards"}
    triple = "arm-linux-gnueabihf"
    assert allowed(triple, machine.cpu, machine.features) - timings == allowed(triple, "generic", tested)


def test_x86_bits_are_those_of_clangs_header():
    places, place = {}, None
    for line in (ZIG / "lib/include/cpuid.h").read_text().splitlines():
        if found := re.match(r"/\* Features in %e(.)x for leaf (\w+)(?: sub-leaf (\d+))?", line):
            place = int(found[2], 0), int(found[3] or 0), "abcd".index(found[1])
        elif found := re.match(r"#define bit_(\w+)\s+(0x\w+)", line):
            places[found[1].lower()] = place, int(found[2], 16)
    for each in EXTENSIONS["x86", 64]:
        assert places[each.name.replace(".", "").replace("lzcnt", "abm")] == (CPUID_WORDS[each.word], 1 << each.bit), (
            each.name
        )


@pytest.mark.parametrize(("bits", "folder"), [(64, "aarch64-linux-any"), (32, "arm-linux-any")])
def test_arm_bits_are_those_of_the_kernels_header(bits, folder):
    header = (ZIG / "lib/libc/include" / folder / "asm/hwcap.h").read_text()
    kernels = {"lse": "ATOMICS", "rdm": "ASIMDRDM", "fullfp16": "ASIMDHP", "complxnum": "FCMA", "dotprod": "ASIMDDP"}
    kernels |= {"fptoint": "FRINT", "vfp3d16": "VFPv3"}
    for each in (each for each in EXTENSIONS["arm", bits] if each.word != LENGTH_WORD):
        name = f"HWCAP{'2' * each.word}_{kernels.get(each.name, each.name.upper())}"
        assert int(re.search(rf"{name}\s+\(1\w* << (\d+)\)", header)[1]) == each.bit, name


def test_apples_chips_have_what_llvm_says():
    for number in range(7, 15):
        has = allowed("aarch64-linux", f"apple-a{number}")
        for each in EXTENSIONS["arm", 64]:
            assert (each.name in has) == (0 < each.since_apple <= number), (number, each.name)


def test_every_feature_has_halides_name_and_number():
    ours = {name: int(member) for name, member in hl.TargetFeature.__members__.items()}
    assert ours == {name: int(member) for name, member in halide.TargetFeature.__members__.items()}
    assert [member.token for member in hl.TargetFeature][:-1] == list(FEATURES)
    for member in list(hl.TargetFeature)[:-1]:
        target = halide.Target("riscv-64-linux").with_feature(halide.TargetFeature(int(member)))
        assert member.token in target.to_string().split("-")
