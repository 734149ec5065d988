"""One function that holds a version for each of several targets, and runs the first that the processor can."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from farm.compiler.codegen.abi import c_arguments, entry_points, passed_as
from farm.compiler.ir.algorithm import Algorithm, BufferParam
from farm.compiler.options import Options
from farm.hl.drivers.compiled_files import CompiledFiles, LoweredPipeline, lower
from farm.hl.drivers.output_files import FileName, require_writable_kinds, write_files
from farm.hl.drivers.output_kinds import SUFFIXES, LinkageType, OutputFileType
from farm.hl.drivers.target_enums import TargetFeature
from farm.hl.freeze import Frozen
from farm.hl.location import mistake
from farm.plugins import toolchain
from farm.plugins.discovery import backend_for
from farm.plugins.features import PORTABLE_FEATURES
from farm.plugins.library import check_name, options_for
from farm.plugins.target_names import format_target
from farm.plugins.target_spec import TargetSpec

_MUST_AGREE = frozenset({"user_context", "no_runtime", "jit"})
_ONE_FOR_ALL = (OutputFileType.c_header, OutputFileType.registration, OutputFileType.function_info_header)
_MASK_WORDS = -(-int(TargetFeature.FeatureEnd) // 64)


def _signature(algorithm: Algorithm) -> list[tuple[object, ...]]:
    return [(each.type, len(each.dims) if isinstance(each, BufferParam) else None) for each in algorithm.arguments]


def _check(outputs: Mapping[OutputFileType, FileName], specs: Sequence[TargetSpec], suffixes: Sequence[str]) -> None:
    require_writable_kinds(outputs)
    if (OutputFileType.object in outputs) == (OutputFileType.static_library in outputs):
        raise mistake("For several targets, ask for exactly one of object and static_library.")
    if len(suffixes) != len(specs) or len(set(suffixes)) != len(specs):
        raise mistake("Give each target once, with a suffix of its own.")
    last = specs[-1]
    for spec in specs:
        if (spec.arch, spec.bits, spec.os) != (last.arch, last.bits, last.os):
            raise mistake("All Targets must have matching arch-bits-os for compile_multitarget.")
        if differing := _MUST_AGREE & (spec.features ^ last.features):
            raise mistake(f"All Targets must have the feature {min(differing)} set identically.")
    if last.arch not in ("x86", "arm"):
        raise mistake(f"Code for {last.arch} cannot ask the processor for its features. Build each target apart.")


def _dispatcher(versions: Sequence[LoweredPipeline], specs: Sequence[TargetSpec], options: Options) -> str:
    algorithm, machine = versions[-1].algorithm, backend_for(specs[-1]).machine(specs[-1])
    types = [
        "ptr" if isinstance(each, BufferParam) else "".join(passed_as(each.type))
        for each in c_arguments(algorithm, options)
    ]
    arguments = ", ".join(f"{type_} %a{index}" for index, type_ in enumerate(types))
    top = ["declare i32 @halide_can_use_target_features(i32, ptr)"]
    body = [f'define i32 @"{options.name}"({arguments}) nounwind {machine.function_attributes} {{']
    for n, (version, spec) in enumerate(zip(versions, specs, strict=True)):
        top.append(f'declare hidden i32 @"{version.options.name}"({", ".join(types)})')
        call = [f'  %result{n} = tail call i32 @"{version.options.name}"({arguments})', f"  ret i32 %result{n}"]
        if version is versions[-1]:
            body += call
            break
        mask = sum(1 << int(TargetFeature.spelled(token)) for token in spec.features - PORTABLE_FEATURES)
        words = ", ".join(f"i64 u0x{mask >> 64 * word & (1 << 64) - 1:X}" for word in range(_MASK_WORDS))
        top.append(f"@features{n} = private constant [{_MASK_WORDS} x i64] [{words}]")
        body += [
            f"  %answer{n} = call i32 @halide_can_use_target_features(i32 {_MASK_WORDS}, ptr @features{n})",
            f"  %usable{n} = icmp ne i32 %answer{n}, 0",
            f"  br i1 %usable{n}, label %run{n}, label %next{n}",
            *(f"run{n}:", *call, f"next{n}:"),
        ]
    return "\n".join([*top, *body, "}", entry_points(algorithm, options, machine)])


def _with_suffix(name: FileName, kind: OutputFileType, suffix: str) -> str:
    path = os.fspath(name)
    return path.removesuffix(SUFFIXES[kind]) + suffix + (SUFFIXES[kind] if path.endswith(SUFFIXES[kind]) else "")


def compile_multitarget(
    name: str,
    outputs: Mapping[OutputFileType, FileName],
    specs: Sequence[TargetSpec],
    suffixes: Sequence[str] | None,
    freeze_for: Callable[[TargetSpec], Frozen],
) -> None:
    """The last target is the fallback. With one target, this is plain compilation."""
    if not specs:
        raise mistake("Must specify at least one target.")
    if len(specs) == 1:
        require_writable_kinds(outputs)
        only = CompiledFiles(name, specs[0], [lower(freeze_for(specs[0]), specs[0], name)])
        return write_files({path: only.contents(kind) for kind, path in outputs.items()})
    suffixes = suffixes or [format_target(spec) for spec in specs]
    _check(outputs, specs, suffixes)
    check_name(name)
    versions = [
        replace(lower(freeze_for(spec), spec, f"{name}_version{n}"), linkage=LinkageType.External)
        for n, spec in enumerate(specs)
    ]
    if any(_signature(version.algorithm) != _signature(versions[-1].algorithm) for version in versions):
        raise mistake(f"{name} must take the same arguments on every target.")
    last, options = specs[-1], options_for(specs[-1], name)
    dispatch = LoweredPipeline(versions[-1].algorithm, options, _dispatcher(versions, specs, options), "")
    wrapper = CompiledFiles(name, last, [dispatch])
    parts = {
        f"-{suffix}": CompiledFiles(name, spec, [version])
        for suffix, spec, version in zip(suffixes, specs, versions, strict=True)
    }

    objects = {suffix: part.code for suffix, part in parts.items()} | {"_wrapper": wrapper.code}
    if "no_runtime" not in last.features:
        objects["_runtime"] = backend_for(last).runtime(last)
    files: dict[FileName, bytes] = {}
    for kind, path in outputs.items():
        if kind is OutputFileType.static_library:
            files[path] = toolchain.archive({f"{name[:100]}{n}.o": code for n, code in enumerate(objects.values())})
        elif kind is OutputFileType.object:
            files |= {_with_suffix(path, kind, suffix): code for suffix, code in objects.items()}
        elif kind in _ONE_FOR_ALL:
            files[path] = wrapper.contents(kind)
        else:
            files |= {_with_suffix(path, kind, suffix): part.contents(kind) for suffix, part in parts.items()}
    return write_files(files)
