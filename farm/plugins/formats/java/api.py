"""Decides the classes and methods that an app sees."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from farm.compiler.ir.types import BF16
from farm.plugins.formats.archives import grouped, rename_note
from farm.plugins.formats.java.class_file import JavaClass, NativeMethod
from farm.plugins.formats.java.names import class_name, member_names
from farm.plugins.packages import Built, Release

MOST_DIMENSIONS = 16
_MOST_SLOTS = 255  # of a method's parameters, where a long or a double takes two
_BUFFER, _EXCEPTION = "StridedBuffer", "PipelineException"
# Java's byte and short are signed, and need a cast at each use.
_SCALARS = {"bool": "boolean", "float64": "double"} | dict.fromkeys(("float32", "float16", "bfloat16"), "float")
_SCALARS |= dict.fromkeys(("int8", "int16", "int32", "uint8", "uint16"), "int")
_SCALARS |= dict.fromkeys(("int64", "uint32", "uint64"), "long")


@dataclass(frozen=True)
class Api:
    package: str  # also the name of the JNI library, so that no two AARs' libraries clash
    main: JavaClass
    methods: Mapping[str, NativeMethod]  # by pipeline
    notes: tuple[str, ...]

    @property
    def classes(self) -> Sequence[JavaClass]:
        return (self.main, _buffer_class(self.package), _exception_class(self.package)) if self.methods else ()


def type_name(argument: Mapping[str, Any]) -> str:
    return "bfloat16" if argument["type"][0] == BF16.code else str(argument["dtype"])


def _method(package: str, name: str, library: Built) -> NativeMethod:
    names = member_names([argument["name"] for argument in library.arguments])
    parameters, doc = [], [f"Runs the pipeline {library.name}, and returns when its outputs are written."]
    for argument in library.arguments:
        word, what = names[argument["name"]], type_name(argument)
        parameters.append((f"{package}.{_BUFFER}" if "dims" in argument else _SCALARS[what], word))
        if "dims" in argument:
            what = f"{len(argument['dims'])}-D {'output' if argument['output'] else 'input'} of {what}"
        doc.append(f"@param {word} {what}")
    doc.append("@throws IllegalArgumentException if a scalar is outside its type, or a buffer cannot be used")
    doc.append(f"@throws {_EXCEPTION} if the pipeline refuses its arguments, or fails")
    return NativeMethod("void", name, parameters, "\n".join(doc))


def _obstacle(builds: Sequence[Built], methods: Sequence[NativeMethod]) -> str | None:
    # The provenance has every version's target, and the spec only the last.
    if any("no_asserts" in f"{each.target} {each.provenance.get('target')}" for each in builds):
        return "with `no_asserts` nothing keeps it inside its buffers"
    if any(method != methods[0] for method in methods):
        return "its arguments differ between ABIs"
    if any(len(argument.get("dims", ())) > MOST_DIMENSIONS for argument in builds[0].arguments):
        return f"a buffer has over {MOST_DIMENSIONS} dimensions"
    if sum(1 + (type_ in ("long", "double")) for type_, _ in methods[0].parameters) > _MOST_SLOTS:
        return "it has more arguments than Java allows"
    return None


def api_of(release: Release, package: str) -> Api:
    pipelines, methods, notes = grouped(release.libraries, lambda library: library.name), {}, list[str]()
    for name, spelled in member_names(list(pipelines)).items():
        each = [_method(package, spelled, library) for library in pipelines[name]]
        if obstacle := _obstacle(pipelines[name], each):
            notes.append(f"`{name}` has no Java method: {obstacle}.")
        else:
            methods[name] = each[0]
            notes += rename_note("Java spells", name, spelled)
    main = f"{package}.{class_name(release.name, (_BUFFER, _EXCEPTION))}"
    doc = f"The pipelines of {package}. Any thread may call them at any time."
    return Api(package, JavaClass(main, doc, methods=[*methods.values()], library=package), methods, tuple(notes))


def _buffer_class(package: str) -> JavaClass:
    """buffer.c has its methods."""
    name, data = f"{package}.{_BUFFER}", ("java.nio.ByteBuffer", "data")

    def method(word: str, parameters: str, doc: str, is_factory: bool = True) -> NativeMethod:
        listed = [(type_, each) for type_, each in map(str.split, parameters.split(","))]
        if is_factory:
            return NativeMethod(name, word, [data, *listed], doc)
        return NativeMethod(name, word, listed, doc, "public native")

    methods = [
        method(
            "plane",
            "int width, int height, int rowStride, int pixelStride",
            "An Image.Plane, as (x, y). The strides count bytes. The last row needs no padding.",
        ),
        method(
            "rgba",
            "int width, int height, int rowBytes",
            "Four bytes a pixel, as (x, y, c): what Bitmap.copyPixelsToBuffer writes for ARGB_8888.",
        ),
        method("interleaved", "int width, int height, int channels", "Pixels with no padding, as (x, y, c)."),
        method("planar", "int... extents", "A planar image or a tensor with no padding. Dimension 0 is innermost."),
        method(
            "strided",
            "int[] extents, int[] strides",
            "Any layout. The strides count elements, and may be negative. The lowest element is at data's position.",
        ),
        method("withMins", "int... mins", "The same elements, with these as the coordinates of the first.", False),
        method("crop", "int dimension, int min, int extent", "Some of the elements, at the same coordinates.", False),
    ]
    doc = (
        "An immutable view of the bytes that lay between a direct ByteBuffer's position and limit when the view was "
        "made. Its elements have the type of the parameter that it is passed for."
    )
    return JavaClass(name, doc, fields=[data, ("int[]", "layout")], methods=methods, library=package)


def _exception_class(package: str) -> JavaClass:
    return JavaClass(
        f"{package}.{_EXCEPTION}",
        "A pipeline refused its arguments, or failed. The code is one of Halide's halide_error_code_t.",
        access="public",
        fields=[("int", "code")],
        parent="java.lang.RuntimeException",
        passed_up=[("java.lang.String", "message")],
    )
