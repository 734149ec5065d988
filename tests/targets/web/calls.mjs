// The wrapper as a Node program uses it. The generators are in generators.py.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import loadLuma from "./luma.mjs";
import loadMixed, { PipelineError } from "./mixed.mjs";
import loadPacked from "./packed.mjs";
import loadTiled from "./tiled.mjs";
import loadVignette from "./vignette.mjs";

const hasThreads = process.argv[2] === "threads";
const image = (width, height) => ({ data: new Uint8ClampedArray(4 * width * height), width, height });
const src = image(67, 45);
src.data.forEach((_, i) => (src.data[i] = (i * 37 + (i >> 5)) % 256));
const pixels = ({ data }) => Array.from({ length: data.length / 4 }, (_, i) => [...data.subarray(4 * i, 4 * i + 4)]);
const lumas = pixels(src).map(([r, g, b]) => (77 * r + 150 * g + 29 * b + 128) >> 8);

// RGBA becomes the interleaved RGB that the generator asks for, and grey comes back opaque.
const luma = await loadLuma({ threads: 3 });
assert.equal(luma.threads, hasThreads ? 3 : 1);
const dst = image(67, 45);
luma(src, dst);
assert.deepEqual(pixels(dst), lumas.map((v) => [v, v, v, 255]));

// Typed arrays, with a gap after each row that must stay as it was.
const rgb = { data: Uint8Array.from(pixels(src).flatMap((p) => p.slice(0, 3))), shape: [67, 45, 3] };
const padded = { data: new Uint8Array(70 * 45).fill(9), shape: [67, 45], strides: [1, 70] };
luma(rgb, padded);
assert.deepEqual([...padded.data], [...padded.data].map((_, i) => (i % 70 < 67 ? lumas[i - 3 * Math.floor(i / 70)] : 9)));

// Memory grows for a large image, and is given back after every call.
const large = image(1500, 1100);
large.data.fill(200);
luma(large, large);
const grown = luma.memory.buffer.byteLength;
for (let i = 0; i < 3; i++) luma(large, large);
assert.equal(luma.memory.buffer.byteLength, grown);
assert.ok(large.data.every((v, i) => v === (i % 4 === 3 ? 255 : 200)));

const vignette = await loadVignette({ wasm: readFileSync("vignette.wasm"), threads: 1 });
vignette(src, 0, dst);
assert.deepEqual(pixels(dst), pixels(src).map(([r, g, b]) => [r, g, b, 255]));

const packed = await loadPacked({ wasm: "packed.wasm", threads: 2 });
const words = image(67, 45);
packed(src, src, dst, words);
assert.deepEqual(pixels(dst), pixels(src).map((p) => p.reverse()));
assert.deepEqual(words.data, src.data.map((v) => 255 - v));

let printed = "";
const mixed = await loadMixed({ threads: 2, print: (text) => (printed += text) });
const sums = new BigInt64Array(3);
mixed(Int16Array.of(1, -2, 3), -3, 2n ** 60n, true, sums);
assert.deepEqual([...sums], [2n ** 60n - 3n, 2n ** 60n + 6n, 2n ** 60n - 9n]);
assert.equal(printed, "1 -3\n");
mixed({ data: Int16Array.of(1, 2, 3, 4), shape: [4], mins: [-1] }, 1, 0, false, sums);
assert.deepEqual([...sums], [2n, 3n, 4n]);

const three = new Int16Array(3);
assert.throws(() => mixed(three.subarray(1), 1, 0, false, sums), (e) => e instanceof PipelineError && e.code === -4);
assert.throws(() => mixed(three, 1, 0, false), /takes src, gain, base, loud, dst, and got 4/);
assert.throws(() => mixed(new Float32Array(3), 1, 0, false, sums), /src must be \{ data: Int16Array/);
assert.throws(() => mixed(three, 200, 0, false, sums), /gain does not fit int8/);
assert.throws(() => mixed(three, 0.5, 0, false, sums), /gain must be a whole number/);
assert.throws(() => mixed(src, 1, 0, false, sums), /src cannot be an ImageData/);
assert.throws(() => luma({ ...rgb, shape: [67, 46, 3] }, dst), /rgb holds 9045 elements, and its shape needs 9246/);
luma.close();
assert.throws(() => luma(src, dst), /closed/);

// A worker's stack, which is the first block that load allocates, is written to only once it has run something.
// The pipelines that are left open must not keep Node alive.
if (hasThreads) {
  const [alone, helped] = [await loadTiled({ threads: 1 }), await loadTiled({ threads: 2 })];
  const stack = new Uint8Array(helped.memory.buffer, alone.exports.malloc(1 << 20), 1 << 20);
  const totals = new Int32Array(1 << 20);
  for (const round of ["first", "after sleeping", "after sleeping again"]) {
    await new Promise((resolve) => setTimeout(resolve, 100));
    stack.fill(0, 0, -256); // all but the frames that it sleeps in
    for (let tries = 0; !stack.subarray(0, -256).some(Boolean); tries++) {
      assert.ok(tries < 200, `the worker took no task: ${round}`);
      helped(totals);
      assert.ok(totals.every((total, x) => total === 100 * x + 4950));
    }
  }
}
console.log("all well");
