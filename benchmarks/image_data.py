"""An ordinary planar generator, given a browser's ImageData, beside the loop that one would write in JavaScript."""

from __future__ import annotations

import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from farm import hl
from farm.compiler.autoschedule.space import Space
from farm.hl.frozen.freeze import freeze
from farm.library.build import build_library
from farm.library.options import options_for
from farm.plugins.discovery import backend_for
from farm.plugins.runners.arguments import artifact

_SCRIPT = """
import load from "./brighten.mjs";
const [width, height, pipeline] = [1920, 1080, await load()];
const image = () => ({ width, height, data: new Uint8ClampedArray(4 * width * height) });
const [source, ours, theirs] = [image(), image(), image()];
source.data.forEach((_, at) => (source.data[at] = at % 4 === 3 ? 255 : (at * 7919) % 251));
function plain({ data: from }, { data: to }) {
  for (let at = 0; at < from.length; at += 4) {
    for (let c = 0; c < 3; c++) to[at + c] = (from[at + c] * 3) >> 1;
    to[at + 3] = 255;
  }
}
const best = [Infinity, Infinity];
for (let round = 0; round < 60; round++)
  [() => pipeline(source, ours), () => plain(source, theirs)].forEach((call, side) => {
    const start = performance.now();
    call();
    best[side] = Math.min(best[side], performance.now() - start);
  });
if (ours.data.some((value, at) => value !== theirs.data[at])) throw new Error("the results differ");
console.log(`Brightening 1920x1080 pixels: farm ${best[0].toFixed(1)} ms, JavaScript ${best[1].toFixed(1)} ms`);
"""


def main(words: Sequence[str]) -> int:
    (x, y, c), source, out = hl.vars("x y c"), hl.ImageParam(hl.UInt(8), 3), hl.Func()
    out[x, y, c] = hl.u8_sat(hl.u16(source[x, y, c]) * 3 >> 1)
    for each in (source, out):
        each.set_estimates([(0, 1920), (0, 1080), (0, 3)])
    target = hl.Target("wasm-32-wasmrt-wasm_simd128")
    frozen, options = freeze([out], [source], target), options_for(target.spec, "brighten")
    schedule = Space(frozen.algorithm, frozen.schedule, backend_for(target.spec).machine(target.spec), options).best()[
        1
    ]
    with tempfile.TemporaryDirectory() as folder:
        library = build_library(frozen.algorithm, schedule, target.spec, options)
        Path(folder, "brighten.mjs").write_bytes(artifact(library, "javascript"))
        Path(folder, "race.mjs").write_text(_SCRIPT)
        return subprocess.run(["node", "race.mjs"], cwd=folder).returncode
