// Calls one wasm pipeline, on the threads that its own wrapper starts. node.py is the other end.
import { readFileSync, writeFileSync } from "node:fs";
import load from "./pipeline.mjs";

const { entry, isQuery, threads, args } = JSON.parse(readFileSync("request.json", "utf8"));
const { exports, memory } = await load({ wasm: "pipeline.wasm", threads });
const at = (address, length) => Buffer.from(memory.buffer, address >>> 0, length);
const words = (values) => Buffer.from(Uint32Array.from(values).buffer);

function put(bytes, alignedOffset = 0, alignment = 1) {
  const block = exports.malloc(bytes.length + alignment) >>> 0;
  if (!block) throw new Error("the arguments do not fit in the module's memory");
  const address = block + (-(block + alignedOffset) & (alignment - 1));
  bytes.copy(at(address, bytes.length));
  return address;
}

function text(address) {
  const bytes = at(address);
  return bytes.toString("utf8", 0, bytes.indexOf(0));
}

const placed = args.map(({ type, dims, hostOffset, alignment }, i) => {
  const bytes = readFileSync(`${i}.bin`);
  if (!dims) return { slot: put(bytes) };
  const start = isQuery ? 0 : put(bytes, hostOffset, alignment);
  const shape = put(words(dims));
  const slot = put(words([0, 0, 0, start && start + hostOffset, 0, 0, type, dims.length / 4, shape, 0]));
  return { slot, result: isQuery ? [shape, 4 * dims.length] : [start, bytes.length] };
});
const argv = put(words(placed.map(({ slot }) => slot)));
const code = exports[entry](argv);
const reply = { code, message: text(exports.farm_take_error()), printed: text(exports.farm_take_printed()) };
placed.forEach(({ result }, i) => result && writeFileSync(`${i}.bin`, at(...result)));
if (!isQuery && !code) {
  const started = performance.now();
  exports[entry](argv);
  reply.seconds = (performance.now() - started) / 1000;
}
writeFileSync("reply.json", JSON.stringify(reply));
