"""Runs a WebAssembly module that has threads in Node, since wasmtime's Python binding cannot share a memory."""

from __future__ import annotations

import json
import re
import shutil
import struct
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from farm.cgroups import usable_cores
from farm.plugins.contracts import BufferRegion, CallArguments, Library, RunError, RunResult
from farm.plugins.runners.arguments import MARGIN, PackedArgument, Role, artifact, pack, pool_threads, region_from
from farm.plugins.runners.failures import TIMEOUT_S, require_success
from farm.plugins.target_spec import TargetSpec


class NodeRunner:
    """A runner of the simple form. Margins show writes beside a buffer, and reads there are not caught."""

    name = "node"
    emulated = False
    timeout_s = TIMEOUT_S

    def handles(self, target: TargetSpec) -> bool:
        return target.arch == "wasm" and "wasm_threads" in target.features

    def missing(self, target: TargetSpec) -> str | None:
        return None if shutil.which("node") else "node is not installed: sudo apt-get install nodejs"

    def query(self, library: Library, arguments: CallArguments) -> list[BufferRegion]:
        reply, buffers = self._call(library, pack(library, arguments, with_contents=False), is_query=True)
        require_success(reply["code"], reply["message"], "bounds query")
        return [region_from(dims) for _, dims in buffers]

    def run(self, library: Library, arguments: CallArguments) -> RunResult:
        reply, buffers = self._call(library, pack(library, arguments), is_query=False)
        outputs = [out for argument, after in buffers if (out := argument.within_margins(after, MARGIN)) is not None]
        return RunResult(reply["code"], reply["message"], reply["printed"], tuple(outputs), reply.get("seconds"))

    def _call(
        self, library: Library, packed: Sequence[PackedArgument], is_query: bool
    ) -> tuple[dict[str, Any], list[tuple[PackedArgument, bytes]]]:
        """Gives the reply, and for each buffer its dimensions after a query, or its memory after a run."""
        if reason := self.missing(library.target):
            raise RunError(reason)
        threads = 1 if is_query else pool_threads(usable_cores())
        request = {"entry": library.symbols.argv, "isQuery": is_query, "threads": threads}
        files = {
            "main.mjs": Path(__file__).with_name("in_node.mjs").read_bytes(),
            "pipeline.mjs": artifact(library, "javascript"),
            "pipeline.wasm": artifact(library, "wasm"),
            "request.json": json.dumps({**request, "args": [_described(a) for a in packed]}).encode(),
        }
        for i, a in enumerate(packed):
            files[f"{i}.bin"] = bytes(a.contents) if a.role is Role.SCALAR else MARGIN + a.contents + MARGIN
        with tempfile.TemporaryDirectory(prefix="farm-") as scratch:
            for name, contents in files.items():
                Path(scratch, name).write_bytes(contents)
            try:
                command = ["node", "main.mjs"]
                done = subprocess.run(command, cwd=scratch, capture_output=True, timeout=self.timeout_s, check=False)
            except subprocess.TimeoutExpired:
                raise RunError(f"The pipeline was stopped after running for {self.timeout_s:g} s.") from None
            if done.returncode:
                said = done.stderr.decode(errors="replace")
                cause = re.search(r"\w*Error.*: .*", said)
                raise RunError(f"The pipeline crashed: {cause[0] if cause else said.strip()[-500:]}")
            after = [
                (a, Path(scratch, f"{i}.bin").read_bytes()) for i, a in enumerate(packed) if a.role is not Role.SCALAR
            ]
            return json.loads(Path(scratch, "reply.json").read_bytes()), after


def _described(argument: PackedArgument) -> dict[str, object]:
    if argument.role is Role.SCALAR:
        return {}
    return {
        "type": struct.unpack("<I", argument.type_bytes)[0],
        "dims": [field for dim in argument.dims for field in (*dim, 0)],
        "hostOffset": len(MARGIN) + argument.host_offset,
        "alignment": argument.alignment,
    }


runner = NodeRunner()
