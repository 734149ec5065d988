"""The entry point of a library that needs extensions: it tests the processor, and then jumps to code that it can run.

It uses only what every processor of the family has. runtime/features.c is its other half.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from farm.compiler.codegen.abi import c_arguments, parameter_types
from farm.compiler.codegen.launches import FALL_BACK
from farm.compiler.codegen.scalable import length_test
from farm.compiler.codegen.spelling import escaped, symbol
from farm.compiler.ir.algorithm import Algorithm, BufferParam
from farm.compiler.options import Options
from farm.plugins.discovery import backend_for
from farm.plugins.feature_table import extension_mask, length_mask
from farm.plugins.features import feature_words
from farm.plugins.target_names import format_target
from farm.plugins.target_spec import TargetSpec

_KNOWN = 1 << 31  # the runtime has filled the word in
_POSSIBLE, _PRESENT = range(2)


class Version(NamedTuple):
    function: str
    target: TargetSpec
    has_fallback: bool = False  # it may return FALL_BACK, and then the later ones are chosen from


def with_processor_test(module: str, algorithm: Algorithm, options: Options, target: TargetSpec) -> str:
    """A pipeline's LLVM text, changed so that its function returns an error on a processor that cannot run it."""
    if not extension_mask(target):
        return module
    body = f"{options.name}.body"
    module = module.replace(f"define i32 {symbol(options.name)}(", f"define internal i32 {symbol(body)}(", 1)
    return module + dispatcher(algorithm, options, [Version(body, target)])


def dispatcher(algorithm: Algorithm, options: Options, versions: Sequence[Version]) -> str:
    """The LLVM text of the function, given its versions, best first."""
    parts = [
        "@farm_extensions = external global [2 x i32]",
        "declare i32 @farm_choose_version(ptr, ptr, ptr, i32, ptr)",
    ]
    parts += ["declare i32 @farm_dsp_vacate(ptr, ptr, i32)"] * any(each.has_fallback for each in versions)
    later: list[tuple[str, TargetSpec]] = []
    for function, target, has_fallback in reversed(versions):
        if has_fallback:
            parts.append(_chooser(algorithm, options, f"{function}.instead", later))
            parts.append(_falling_back(algorithm, options, function, later[-1][1]))
        later.insert(0, (f"{function}.first" if has_fallback else function, target))
    return "\n".join([*parts, _chooser(algorithm, options, options.name, later)])


def _signature(algorithm: Algorithm, options: Options, plainest: TargetSpec) -> tuple[str, str]:
    """Gives the arguments and the attributes of a function that any processor of the family can run."""
    machine = backend_for(plainest).machine(plainest)
    arguments = ", ".join(f"{type_} %a{index}" for index, type_ in enumerate(parameter_types(algorithm, options)))
    return arguments, f"nounwind {machine.function_attributes} {machine.baseline_attributes}"


def _falling_back(algorithm: Algorithm, options: Options, function: str, plainest: TargetSpec) -> str:
    arguments, attributes = _signature(algorithm, options, plainest)
    lines = [
        f"define internal i32 {symbol(f'{function}.first')}({arguments}) {attributes} {{",
        f"%code = call i32 {symbol(function)}({arguments}) noinline",
        f"switch i32 %code, label %done [i32 {FALL_BACK}, label %instead]",
        *("done:", "ret i32 %code", "instead:"),
    ]
    context, listed = "%a0" if options.user_context else "null", c_arguments(algorithm, options)
    for at, argument in enumerate(listed):
        if isinstance(argument, BufferParam):
            is_output = at >= len(listed) - len(algorithm.output_buffers)
            lines.append(f"%error{at} = call i32 @farm_dsp_vacate(ptr {context}, ptr %a{at}, i32 {int(is_output)})")
            lines.append(f"switch i32 %error{at}, label %failed{at} [i32 0, label %after{at}]")
            lines += [f"failed{at}:", f"ret i32 %error{at}", f"after{at}:"]
    lines += [f"%other = tail call i32 {symbol(f'{function}.instead')}({arguments})", "ret i32 %other", "}"]
    return "\n".join(lines)


def _chooser(algorithm: Algorithm, options: Options, name: str, versions: Sequence[tuple[str, TargetSpec]]) -> str:
    count, last = len(versions), versions[-1][1]
    machine = backend_for(last).machine(last)
    arguments, attributes = _signature(algorithm, options, last)
    choose, table, title, target = (symbol(f"{name}.{part}") for part in ("choose", "versions", "name", "target"))

    def jump(label: str, function: str) -> list[str]:
        return [
            f"{label}:",
            f"%{label}.code = tail call i32 {function}({arguments}) noinline",
            f"ret i32 %{label}.code",
        ]

    runs = [line for n, (function, _) in enumerate(versions) for line in jump(f"run{n}", symbol(function))]
    word = f"getelementptr (i32, ptr @farm_extensions, i32 {_PRESENT if count > 1 else _POSSIBLE})"
    machines = [backend_for(spec).machine(spec) for _, spec in versions]
    gates = {n: symbol(f"{name}.length{n}") for n, each in enumerate(machines) if each.vscale}

    def tests(first: int) -> list[str]:
        lines = [f"%has = load atomic i32, ptr {word} monotonic, align 4"] * (first < count)
        lines.append(f"br label %test{first}")
        for n, (function, spec) in list(enumerate(versions))[first:]:
            mask = f"u0x{extension_mask(spec) & ~length_mask(spec.arch, spec.bits) | _KNOWN:X}"
            lines += [f"test{n}:", f"%common{n} = and i32 %has, {mask}", f"%fits{n} = icmp eq i32 %common{n}, {mask}"]
            lines.append(f"br i1 %fits{n}, label %run{n}, label %test{n + 1}")
            lines += jump(f"run{n}", gates.get(n, symbol(function)))
        return lines + jump(f"test{count}", choose)

    # Each thread has a vector length of its own, so every call reads it, once the processor is known to have one.
    length_tests = []
    for n, gate in gates.items():
        processor = f'"target-cpu"="{machines[n].cpu}" "target-features"="{machines[n].features}"'
        length_tests += [
            f"define internal i32 {gate}({arguments}) nounwind {machine.function_attributes} {processor} {{",
            *(*length_test(machines[n]), *jump("same", symbol(versions[n][0])), "other:", *tests(n + 1), "}"),
        ]
    words = [f"i64 u0x{word:X}" for _, spec in versions for word in feature_words(spec)]
    context = "%a0" if options.user_context else "null"
    question = f"ptr {context}, ptr {title}, ptr {target}, i32 {count}, ptr {table}"
    return "\n".join(
        [
            f"{table} = private constant [{len(words)} x i64] [{', '.join(words)}]",
            f"{title} = {_string(options.name)}",
            f"{target} = {_string(format_target(last))}",
            f"define {'' if name == options.name else 'internal '}i32 {symbol(name)}({arguments}) {attributes} {{",
            *(*tests(0), "}", *length_tests),
            # It is a function apart, so that the usual path saves no registers.
            f"define internal i32 {choose}({arguments}) cold {attributes} {{",
            f"%chosen = call i32 @farm_choose_version({question})",
            f"switch i32 %chosen, label %refused [{' '.join(f'i32 {n}, label %run{n}' for n in range(count))}]",
            *(*runs, "refused:", "ret i32 %chosen", "}", ""),
        ]
    )


def _string(text: str) -> str:
    raw = text.encode() + b"\0"
    return f'private constant [{len(raw)} x i8] c"{escaped(raw)}"'
