"""Asks llvm-mca how long pieces of machine code take when every load hits the first cache."""

from __future__ import annotations

import re
import shutil
import subprocess
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple, cast

from farm.compiler.machine import Machine
from farm.plugins.contracts import RunError

_ITERATIONS = 24
_VERSIONS = range(30, 12, -1)
# The analyser would charge a call with the whole of its callee.
_UNMODELLED = re.compile(r"\s*(call|ret|bl[rx]?\b|svc|syscall|lock|rep|nop|(vld|vst|ld|st)m|v?push\s+\{|v?pop\s+\{)")


class Speed(NamedTuple):
    """In cycles for each run."""

    repeated: float  # as the body of a loop, so with the chains that go from one run to the next
    overlapped: float  # as its units allow


@cache
def _tools() -> Path | None:
    """The folder of the newest that is installed. Newer ones know more cores."""
    found = next(filter(None, map(shutil.which, (*(f"llvm-mca-{n}" for n in _VERSIONS), "llvm-mca"))), None)
    return Path(found).resolve().parent if found else None


def _run(tool: str, flags: Sequence[str], text: str) -> str:
    if (folder := _tools()) is None or not (folder / tool).exists():
        raise RunError(f"{tool} is not installed: sudo apt-get install llvm")
    done = subprocess.run([folder / tool, *flags], input=text, capture_output=True, text=True, check=False)
    if done.returncode or "not a recognized processor" in done.stderr:
        said = next((line for line in done.stderr.splitlines() if "error" in line), done.stderr.partition("\n")[0])
        raise RunError(f"{tool} says: {said.partition(' (ignoring')[0]}. Name another --core, or install a newer LLVM.")
    return done.stdout


def version() -> str:
    found = re.search(r"LLVM version (\d+)", _run("llvm-mca", ["--version"], ""))
    return f"LLVM {found[1]}" if found else "LLVM"


def _disassembled(pieces: Sequence[bytes], flags: Sequence[str]) -> list[list[str]]:
    text = "\n".join(" ".join(map(hex, piece)) for piece in pieces)
    listing = _run("llvm-mc", (*flags, "--disassemble", "--show-encoding"), text)
    lines, found = iter(re.findall(r"^(.*?)\s*(?:#|//|@) encoding: \[(.*)\]", listing, re.MULTILINE)), []
    for piece in pieces:
        found.append(own := list[str]())
        left = len(piece)
        while left > 0 and (line := next(lines, None)):
            own += [] if _UNMODELLED.match(line[0]) else [line[0]]
            left -= line[1].count(",") + 1
    return found


def speeds(pieces: Sequence[bytes], machine: Machine, core: str) -> list[Speed | None]:
    """None for a piece that llvm-mca cannot read back, or crashes on."""
    flags = f"-mcpu={core}", f"-mattr={machine.features}"
    bodies = _disassembled(pieces, (f"-triple={machine.triple}", *flags))
    found = _analysed(bodies, (f"-mtriple={machine.triple}", *flags))
    if all(isinstance(each, RunError) for each in found):
        raise cast(RunError, found[0])
    return [each if isinstance(each, Speed) else None for each in found]


def _analysed(bodies: Sequence[Sequence[str]], flags: Sequence[str]) -> list[Speed | RunError]:
    text = "".join("\n".join(("# LLVM-MCA-BEGIN", *(body or ["nop"]), "# LLVM-MCA-END\n")) for body in bodies)
    views = "-instruction-info=false", "-resource-pressure=false", f"-iterations={_ITERATIONS}"
    try:
        report = _run("llvm-mca", (*flags, *views), text)
    except RunError as error:
        half = len(bodies) // 2
        return [*_analysed(bodies[:half], flags), *_analysed(bodies[half:], flags)] if half else [error]
    totals, throughputs = (re.findall(rf"{name}:\s+(\S+)", report) for name in ("Total Cycles", "Block RThroughput"))
    return [Speed(float(total) / _ITERATIONS, float(each)) for total, each in zip(totals, throughputs, strict=True)]
