"""WebAssembly: a static library for WASI programs, and a module that imports nothing."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from farm.compiler.machine import Machine
from farm.plugins import toolchain
from farm.plugins.contracts import Artifact, Code
from farm.plugins.features import require_supported
from farm.plugins.packing import made, objects_of
from farm.plugins.routines import Platform, link_with_routines
from farm.plugins.target_spec import TargetSpec
from farm.targets.wasm.instructions import LATE_REWRITES, LOOKUPS, instructions

_TRIPLE = "wasm32-unknown-unknown"
_C_FLAGS = (f"--target={_TRIPLE}", "-mcpu=mvp")
_PLATFORM = Platform("wasm32-freestanding", "mvp")
_EXPORTS = ("malloc", "free", "farm_take_error", "farm_take_printed")
# With the stack first, overflowing it traps and cannot reach the data.
_MODULE_FLAGS = ("--no-entry", "--stack-first", "-z", f"stack-size={1 << 20}", "--strip-debug")


class WasmBackend:
    def examples(self) -> Sequence[str]:
        return ("wasm-32-wasmrt-wasm_simd128", "wasm-32-wasmrt")

    def machine(self, target: TargetSpec) -> Machine:
        require_supported(target, (32,), ("wasmrt",), ("wasm_simd128", "wasm_bulk_memory", "wasm_mvponly"))
        has_simd = "wasm_simd128" in target.features
        features = [
            *(() if "wasm_mvponly" in target.features else ("+sign-ext", "+nontrapping-fptoint")),
            *(("+simd128",) if has_simd else ()),
            *(("+bulk-memory",) if "wasm_bulk_memory" in target.features else ()),
        ]
        return Machine(
            triple=_TRIPLE,
            cpu="mvp",
            features=",".join(features),
            pointer_bits=32,
            vector_bytes=16 if has_simd else 0,
            relocation="static",
            prefetch=False,
            atomics=False,
            stack_bytes=16 * 1024,  # a WASI program has 64 KB in all unless it asks for more
            instructions=tuple(instructions()) if has_simd else (),
            lookups=LOOKUPS if has_simd else (),
            late_rewrites=LATE_REWRITES if has_simd else (),
        )

    def runtime(self, target: TargetSpec) -> bytes:
        return toolchain.compile_source(toolchain.RUNTIME_SOURCES / "runtime.c", _C_FLAGS)

    def link(
        self, target: TargetSpec, name: str, code: Code, kinds: Collection[str] | None = None
    ) -> Sequence[Artifact]:
        objects = objects_of(target, name, code.object, self.runtime(target))
        exports = [f"--export={symbol}" for symbol in (name, f"{name}_argv", f"{name}_metadata", *_EXPORTS)]

        def link_module(inputs: Mapping[str, bytes], is_last_try: bool) -> bytes:
            # What is still undefined then is the pipeline's own extern functions, which the host supplies.
            imports = ("--import-undefined",) if is_last_try else ()
            return toolchain.link_wasm(inputs, (*_MODULE_FLAGS, *exports, *imports))

        def module() -> bytes:
            glue = toolchain.compile_source(Path(__file__).parent / "module.c", _C_FLAGS)
            whole = objects | {"farm-runtime.o": self.runtime(target), "farm-module.o": glue}
            return link_with_routines(_PLATFORM, whole, link_module)

        makers = {
            "object": (".o", lambda: toolchain.link_wasm(objects, ("-r",))),
            "static": (".a", lambda: toolchain.archive(objects)),
            "wasm": (".wasm", module),
        }
        return made(makers, kinds)


backend = WasmBackend()
