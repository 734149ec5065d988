"""Links one ABI's JNI library: bridge.c, an entry for each method, and the pipelines.

It holds its own copy of the pipelines and their runtime, and exports neither. So it can take their errors without
touching the handler of an app that also calls them from C++, and its symbols meet no other package's.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from farm.plugins.discovery import backend_for
from farm.plugins.elf import ElfBackend, opens_driver
from farm.plugins.formats.dsp_files import runtime_target
from farm.plugins.formats.java.api import MOST_DIMENSIONS, Api, type_name
from farm.plugins.formats.java.class_file import NativeMethod, internal_name
from farm.plugins.link import toolchain
from farm.plugins.packages import Built, PackageError

_SOURCES = Path(__file__).parent
_EXPORTS = b"VERSION { { global: JNI_OnLoad; Java_*; local: *; }; }"
# For each Java type, its C type and the member of a jvalue that carries it.
_IN_C = {"boolean": ("uint8_t", "j"), "int": ("int32_t", "j"), "long": ("int64_t", "j")}
_IN_C |= {"float": ("float", "f"), "double": ("double", "d")}


def _symbol(qualified_name: str) -> str:
    return "Java_" + qualified_name.replace("_", "_1").replace(".", "_")


def _parameter(name: str, argument: Mapping[str, Any]) -> str:
    code, bits = argument["type"]
    fields = f'.name = "{name}", .type_name = "{type_name(argument)}", .code = {code}, .bits = {bits}'
    if "dims" in argument:
        strides = [dim["stride_is"] for dim in argument["dims"]]
        fixed = ", ".join(str(stride) if isinstance(stride, int) else "FREE" for stride in strides)
        has_formula = any(isinstance(stride, list) for stride in strides)
        fields += f", .is_buffer = 1, .is_output = {argument['output']:d}, .has_formula = {has_formula:d}"
        fields += f", .rank = {len(strides)}, .alignment = {argument['alignment']}, .strides = {{{fixed}}}"
    return f"{{{fields}}}"


def _entry(owner: str, method: NativeMethod, library: Built | None) -> str:
    """`library` is None where the pipeline was not built for this ABI."""
    symbol = _symbol(f"{owner}.{method.name}")
    kinds = [_IN_C.get(type_, ("jobject", "l")) for type_, _ in method.parameters]
    declared = ", ".join(f"{c_type} a{at}" for at, (c_type, _) in enumerate(kinds))
    values = ", ".join(f"{{.{member} = a{at}}}" for at, (_, member) in enumerate(kinds))
    lines, facts = [f"void {symbol}(JNIEnv *env, jobject owner, {declared}) {{"], f'.name = "{method.name}"'
    if library:
        named = zip(method.parameters, library.arguments, strict=True)
        listed = ", ".join(_parameter(name, argument) for (_, name), argument in named)
        lines.append(f'extern int run_{symbol}(void **) __asm__("{library.symbols[1]}");')
        lines.append(f"static const Parameter parameters[] = {{{listed}}};")
        facts += f", .run = run_{symbol}, .parameters = parameters, .count = {len(kinds)}"
        facts += f", .takes_context = {'user_context' in library.spec.features:d}"
    return "\n".join([*lines, f"farm_java_call(env, &(Pipeline){{{facts}}}, (jvalue[]){{{values}}});", "}"])


def jni_library(api: Api, libraries: Sequence[Built]) -> bytes:
    built = {library.name: library for library in libraries if library.name in api.methods}
    spec = max(map(runtime_target, libraries), key=opens_driver)  # that needs one more system library
    if not isinstance(backend := backend_for(spec), ElfBackend):
        raise PackageError(f"the back end of {libraries[0].target} cannot link a JNI library.")
    flags = (*backend.c_flags(spec), f"-DMOST_DIMENSIONS={MOST_DIMENSIONS}", "-Wno-unused-parameter")
    naming = (f'-DPACKAGE="{internal_name(api.package)}"', f"-DPACKAGE_SYMBOL={_symbol(api.package)}")
    entries = [(_SOURCES / header).read_text(encoding="utf-8") for header in ("jni.h", "entry.h")]
    entries += [_entry(api.main.name, method, built.get(name)) for name, method in api.methods.items()]
    objects = {
        "bridge.o": toolchain.compile_source(_SOURCES / "bridge.c", flags + naming),
        "entries.o": toolchain.compile_text("entries.c", "\n".join(entries), flags),
        # One with no method gives nothing but the runtime, which an ABI that has no other needs.
        **{f"{at}.a": library.artifacts["static"].contents for at, library in enumerate(libraries)},
        "exports.lds": _EXPORTS,
    }
    try:
        return backend.shared(spec, api.package, objects)
    except toolchain.ToolError as error:
        raise PackageError("the pipelines do not link into one library for Java.", error.message) from None
